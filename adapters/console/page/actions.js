// What the operator can ask of the service. The page shows an effect only when the service reports it.

import { likeliestTargets } from "./probe-plane.js";
import { bolusClock, bolusUnderWay } from "./bolus.js";
import { choices } from "./choices.js";
import { sendCommand } from "./commands.js";
import { askForText } from "./entry.js";
import { distanceBetween } from "./geometry.js";
import { warn } from "./messages.js";
import { ask } from "./question.js";
import { reasonToConfirmSelection, hasJustChanged, select, selectWhenAdded } from "./selection.js";
import { hasStream, store, taggedName, targetNamed } from "./store.js";
import { BOLUS_STATES } from "./words.js";

const mark = (fields, words) => sendCommand({ type: "mark", ...fields }, words);
const edit = (fields, words) => sendCommand({ type: "target_edit", ...fields }, words);
const confirm = (title, detail, label, act) => ask({ title, detail, answers: [{ label, act }] });

/** Names count up through a case, so that a removed target's name is not given to another place. */
export function addTarget(position_mm) {
  const numbers = [...store.namesUsed].map((name) => Number(/^T(\d{1,6})$/.exec(name)?.[1] ?? 0));
  const name = `T${Math.max(0, ...numbers) + 1}`;
  store.namesUsed.add(name);
  selectWhenAdded(name);
  edit({ name, position_mm }, { description: `adding ${name}`, done: `Added ${name}` });
}

export function moveTarget({ name, position_mm }) {
  const target = targetNamed(name);
  if (!target) return warn(`Not done: ${name} has been removed.`);
  const move = () => edit({ name, position_mm }, { description: `moving ${name}`, done: `Moved ${name}` });
  if (!target.cores) return move();
  const distance_mm = distanceBetween(position_mm, target.position_mm);
  const detail = "A core has been taken here. The core keeps its place and its findings.";
  confirm(`Move ${name} by ${distance_mm.toFixed(1)} mm?`, detail, "Move", move);
}

export function setMri(name, mri) {
  if (hasJustChanged()) return warn(`Not done: the selection has just changed to ${name}.`);
  edit({ name, mri }, { description: `MRI of ${name}: ${mri}`, done: `MRI of ${name}: ${mri}` });
}

/** The target is followed by its id, since a list may give its name to another while the operator types. */
export function renameTarget({ id, name: text }) {
  const rename = (new_name) => {
    const name = store.scene.targets.find((target) => target.id === id)?.name;
    if (!name) return warn(`Not done: ${text} has been removed.`);
    if (!new_name) return warn("Not done: a target needs a name.");
    edit({ name, new_name }, { description: `renaming ${name}`, done: `Renamed ${name} to ${new_name}` });
  };
  askForText({ title: `Rename ${text}`, detail: "It keeps its readings and its cores.", text, onEnter: rename });
}

export function labelCase() {
  askForText({
    title: `Label case ${store.scene.case}`,
    detail: "The label is recorded, and goes into the sheet. Use a study number, not the patient's name.",
    text: store.scene.label ?? "",
    onEnter: saveLabel,
  });
}

/** A case that has cores or a label may be finished, so the operator says whose the new label is. */
function saveLabel(label) {
  const save = () =>
    sendCommand({ type: "case_label", label }, { description: "labelling the case", done: "Label saved" });
  if (!label || !(store.cores.length || store.scene.label)) return save();
  ask({
    title: `Whose label is ${label}?`,
    detail: "Starting the next case clears this patient's targets, grades and maps.",
    answers: [
      { label: "This patient's", act: save },
      { label: "The next patient's: start next case", act: () => startCase(label) },
    ],
    proposesNone: true,
    unanswered: "The label was not saved.",
  });
}

export function removeTarget(name) {
  const remove = () =>
    edit({ name, remove: true }, { description: `removing ${name}`, done: `Removed ${name}` });
  confirm(
    `Remove ${name}?`,
    "Its grades and its contrast reading leave the screen with it.",
    "Remove",
    remove,
  );
}

/** `time` is the scanner's, for a mark that is sent some time after the pedal was pressed. */
function markCoreAt(target, time) {
  select(target);
  mark(
    { what: "core", target, time },
    { description: `core at ${target}`, done: `Core marked at ${target}` },
  );
}

export function markGuideCore(time) {
  if (store.live && !store.guide) return warn("Not marked: the site file gives no needle guide.");
  mark({ what: "core", time }, { description: "core with no target", done: "Core marked with no target" });
}

export function markCore() {
  if (!store.live) return warn("Not done: there is no connection to the service.");
  if (!store.scene.targets.length)
    return store.guide ? markGuideCore() : warn("Not marked: a core needs a target.");
  const reason = reasonToConfirmSelection();
  if (!reason) return markCoreAt(choices.selected);
  const time = store.maps.get("rf.bmode")?.time;
  const atTargets = likeliestTargets().map(({ name }) => ({
    label: `Core at ${taggedName(name)}`,
    act: () => markCoreAt(name, time),
  }));
  const onGuide = store.guide ? [{ label: "Core with no target", act: () => markGuideCore(time) }] : [];
  ask({
    title: "At which target was the core?",
    detail: reason,
    answers: [...atTargets, ...onGuide],
    key: "c",
    unanswered: "The core was not marked.",
  });
}

export function markBolus() {
  if (!hasStream("dce")) return warn("Not marked: this site has no contrast stream.");
  const inject = () =>
    mark({ what: "bolus" }, { description: "marking the injection", done: "Injection marked" });
  const bolus = bolusUnderWay();
  if (!bolus) return inject();
  const detail = `This ends bolus ${bolus.number}. ${BOLUS_STATES[bolus.state]}: ${bolusClock(bolus)}.`;
  confirm("Mark another injection?", detail, "Mark injection", inject);
}

function startCase(label) {
  mark({ what: "case", label }, { description: "the next case", done: "New case started" });
}

export function nextCase() {
  confirm(
    "Start the next case?",
    "This patient's targets, grades and maps are cleared.",
    "Start next case",
    () => startCase(),
  );
}

const placeOf = ({ target }) => (target.source === "guide" ? "with no target" : `at ${target.name}`);
const editCore = ({ id }, fields, words) => sendCommand({ type: "core_edit", id, ...fields }, words);

export function undoCore(core) {
  const subject = `core ${core.number} ${placeOf(core)}`;
  const undo = () =>
    editCore(core, { undo: true }, { description: `undoing ${subject}`, done: `Undid ${subject}` });
  confirm(`Undo ${subject}?`, "Its mark is withdrawn, as if no needle had been fired.", "Undo", undo);
}

export function undoLastCore() {
  if (!store.cores.length) return warn("Not done: no core has been marked.");
  undoCore(store.cores.reduce((last, core) => (core.id > last.id ? core : last)));
}

export function moveCore(core) {
  const others = store.scene.targets.filter(({ id }) => id !== core.target.id);
  if (!others.length) return warn("Not done: there is no other target.");
  const answers = others.map(({ name }) => {
    const change = `core ${core.number} to ${name}`;
    const words = { description: `moving ${change}`, done: `Moved ${change}` };
    return { label: `Move to ${taggedName(name)}`, act: () => editCore(core, { target: name }, words) };
  });
  const detail = `It was marked ${placeOf(core)}. It gets what the other target showed at that time.`;
  ask({ title: `At which target was core ${core.number}?`, detail, answers });
}
