// The cores view: the service's record of each core, with the means to correct a mark.

import { moveCore, undoCore } from "./actions.js";
import { byId, element, fillTable, whenChanged, withDetail } from "./dom.js";
import { contrastFinding, coreFinding, flagWords, mriFinding } from "./findings.js";
import { store } from "./store.js";

const HEADINGS = ["Core", "Target", "RF, before the needle", "Contrast", "MRI", ""];

// A row that was drawn again between a press and its release would lose the click.
export const drawCores = () => draw(JSON.stringify(store.cores), store.scene.targets.length);

const draw = whenChanged(() => fillTable(byId("core-table"), HEADINGS, store.cores.map(row)));

function row(core) {
  const { number, target, target_core, hold, perfusion } = core;
  const button = (label, act) => element("button", { onclick: () => act(core) }, label);
  return [
    String(number),
    target.source === "guide"
      ? withDetail("No target", "On the needle guide")
      : withDetail(target.name, `Its core ${target_core}`),
    cell(coreFinding(core), hold),
    cell(contrastFinding(perfusion), perfusion),
    cell(mriFinding(target, hold)),
    element("div", { className: "buttons" }, button("Move…", moveCore), button("Undo…", undoCore)),
  ];
}

function cell({ value, detail, tone }, reading) {
  const main = element("b", {}, value);
  main.dataset.tone = tone ?? "";
  const node = withDetail(main, detail);
  const caveats = [...(reading?.simulated ? ["Simulated"] : []), ...flagWords(reading)];
  if (caveats.length) node.append(element("small", { className: "warning" }, caveats.join(", ")));
  return node;
}
