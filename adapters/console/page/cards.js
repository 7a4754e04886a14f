// A card for each target.

import { newestBolus } from "./bolus.js";
import { choices } from "./choices.js";
import { byId, element, setAttribute, setText, show, whenChanged } from "./dom.js";
import {
  contrastFinding,
  coreFinding,
  flagWords,
  headlineOf,
  mriFinding,
  qualityOf,
  rfFinding,
  riskWords,
} from "./findings.js";
import { guidanceWords } from "./guidance.js";
import { pictureStream } from "./layers.js";
import { select } from "./selection.js";
import { coresAt, hasStream, store, tagOf } from "./store.js";
import { GRADES, clock, roisOf } from "./words.js";

/**
 * Up to `whole` cards are shown in full. With more, only the selected one is, and the others shrink to rows.
 * With more than `rows`, they stand in two columns. The needle guide's panel takes the room of a whole card.
 */
const CAPACITY = { wide: { whole: 3, rows: 8 }, tall: { whole: 2, rows: 4 } };
/** A card has room for its target's latest cores. The cores view has them all. */
const CORES_SHOWN = 2;
const portrait = matchMedia("(orientation: portrait)");

const list = byId("cards");
let cards = new Map();

export function drawCards() {
  const { scene, grades, perfusions } = store;
  arrange(JSON.stringify(scene.targets.map((target) => target.name)));
  const capacity = portrait.matches ? CAPACITY.tall : CAPACITY.wide;
  list.classList.toggle("some", scene.targets.length > capacity.whole - Boolean(store.guide));
  list.classList.toggle("many", scene.targets.length > capacity.rows);
  for (const target of scene.targets) {
    const { name } = target;
    cards
      .get(name)
      .draw(
        target,
        grades.get(name),
        perfusions.get(name),
        name === choices.selected,
        pictureStream(),
        tagOf(name),
        guidanceWords(name),
        hasStream("dce"),
        newestBolus(),
        store.cores,
      );
  }
  reveal(choices.selected);
  countOutOfView();
}

/** A card counts as out of view unless its name and its headline can be read. */
function countOutOfView() {
  const { top, bottom } = list.getBoundingClientRect();
  const edges = (selector) =>
    [...list.querySelectorAll(selector)].map((node) => node.getBoundingClientRect());
  const above = edges(".name").filter((name) => name.top < top - 1).length;
  const below = edges(".headline").filter((headline) => headline.bottom > bottom + 1).length;
  const counts = [above && `▲ ${above} more above`, below && `▼ ${below} more below`];
  setText(byId("out-of-view"), counts.filter(Boolean).join("   "));
}

list.addEventListener("scroll", countOutOfView);

const arrange = whenChanged(() => {
  const { targets } = store.scene;
  cards = new Map(targets.map(({ name }) => [name, cards.get(name) ?? newCard(name)]));
  list.replaceChildren(...[...cards.values()].map((card) => card.node));
  show(byId("no-targets"), !targets.length);
});

const reveal = whenChanged((name) => cards.get(name)?.node.scrollIntoView({ block: "nearest" }));

function newCard(name) {
  const node = byId("card").content.firstElementChild.cloneNode(true);
  const part = (selector) => node.querySelector(selector);
  setText(part(".name"), name);
  node.title = name;
  node.addEventListener("click", () => select(name));
  node.addEventListener("keydown", ({ key }) => key === "Enter" && select(name));

  const drawTags = whenChanged((...tags) =>
    part(".tags").replaceChildren(
      ...tags.filter(Boolean).map((tag) => element("span", { className: "badge" }, tag)),
    ),
  );
  const drawStrip = whenChanged((codes) => part(".strip").replaceChildren(...[...codes].map(newRoi)));

  const draw = whenChanged((target, grade, perfusion, selected, stream, tag, guidance) => {
    const reading = stream === "rf" ? grade : perfusion;
    const { headline, reason, progress, roi, tone } = headlineOf(reading, stream);
    const percent = Math.floor(100 * progress);
    setAttribute(node, "aria-current", selected);
    setAttribute(node, "data-tone", tone ?? "");
    setAttribute(part(".ring"), "aria-valuenow", percent);
    setAttribute(part(".arc"), "stroke-dasharray", `${percent} ${100 - percent}`);
    setText(part(".ring span"), percent && !roi ? `${percent}%` : "");
    setAttribute(part(".ring .roi"), "data-class", roi ?? "");
    setText(
      part(".cores"),
      target.cores ? `${target.cores} ${target.cores === 1 ? "core" : "cores"} taken` : "",
    );
    setText(part(".tag"), tag);
    setText(part(".quality"), qualityOf(grade));
    setText(part(".headline"), headline);
    setText(part(".offset"), guidance);
    show(part(".risk"), riskWords(grade));
    setText(part(".risk b"), riskWords(grade));
    const repeatsGuidance = guidance && stream === "rf" && grade?.status === "out_of_plane";
    setText(part(".reason"), repeatsGuidance ? "Turn the probe towards it." : reason);
    drawTags(
      reading?.status === "ok" && reading.simulated && "Simulated",
      ...flagWords(grade),
      ...flagWords(perfusion),
    );

    drawPast(part(".last"), grade?.last);
    drawCores(part(".pre-core"), hasStream("rf") ? coresAt(target).slice(-CORES_SHOWN) : []);
    // A reading's time is that of its newest frame, so it is the present only while frames are being used.
    const age_s = ["filling", "moving"].includes(grade?.status) ? grade.time - grade.last?.time : NaN;
    setText(part(".last span"), age_s >= 0 ? `Past, ${clock(age_s)} ago` : "Past, last grade");

    drawStrip(grade?.grade ? roisOf(grade).join("") : "");
    drawFinding(part(".rf"), rfFinding(grade));
    drawFinding(part(".dce"), contrastFinding(perfusion));
    drawFinding(part(".mri"), mriFinding(target, grade));
  });
  return { node, draw };
}

function newRoi(code) {
  const node = element("i", { className: "roi" });
  node.dataset.class = code;
  return node;
}

/** Draws the last grade, with the flags that it had. */
function drawPast(node, grade) {
  show(node, grade);
  if (!grade) return;
  const { symbol, words } = GRADES[grade.grade];
  setText(node.querySelector("b"), `${symbol} ${words}`);
  setText(node.querySelector("small"), flagWords(grade).join(", "));
}

/** Draws a line for each core. Only the first shows the `after_core` flag, which is obvious for the rest. */
function drawCores(node, cores) {
  show(node, cores.length);
  setText(
    node.querySelector("b"),
    cores.map((core) => `${core.number}: ${coreFinding(core).value}`).join("\n"),
  );
  const flags = cores.flatMap(({ hold }, i) =>
    (hold?.flags ?? []).filter((flag) => !i || flag !== "after_core"),
  );
  setText(node.querySelector("small"), flagWords({ flags: [...new Set(flags)] }).join(", "));
}

function drawFinding(node, { value, detail, tone }) {
  setText(node.querySelector("b"), value);
  setText(node.querySelector("small"), detail);
  setAttribute(node, "data-tone", tone ?? "");
}
