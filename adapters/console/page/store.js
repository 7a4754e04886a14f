// What the service says is true now. Everything on the page is drawn from this and from `choices`.

export const store = {
  live: false,
  scene: { targets: [] },
  /** Every name that a target has had in this case. */
  namesUsed: new Set(),
  /** The record of the case's cores, in the order that they were taken. */
  cores: [],
  grades: new Map(),
  perfusions: new Map(),
  /** The maps by name. A blank map is absent. */
  maps: new Map(),
  /** Outlines and suggestions, by the name of the map that they go with. */
  outlines: new Map(),
  suggestions: new Map(),
  /** The reading on the needle guide, at a site that has one. */
  guide: undefined,
  /** The newest picture of this case, kept when it is blanked: where the probe was last known to be. */
  lastPicture: undefined,
  health: undefined,
  /** In a review: { at_s, jumps }, the time that is shown and a count that changes unless it was played to. */
  review: undefined,
};

const SHORT_NAME_CHARACTERS = 12;

let isHealthOfThisCase = false;

export function takeResults(results) {
  store.live = true;
  for (const result of results) {
    if (result.type === "scene") takeScene(result);
    else if (result.type === "grade") store.grades.set(result.target, result);
    else if (result.type === "perfusion") store.perfusions.set(result.target, result);
    else if (result.type === "findings") takeFindings(result);
    else if (result.type === "health") [store.health, isHealthOfThisCase] = [result, true];
    else if (result.type === "guide") store.guide = result;
    else if (result.type === "outlines") store.outlines.set(result.source, result);
    else if (result.type === "suggestions") store.suggestions.set(result.source, result);
    else if (result.blank) store.maps.delete(result.name);
    else if (result.type === "map") store.maps.set(result.name, result);
  }
  store.lastPicture = store.maps.get("rf.bmode") ?? store.maps.get("dce.picture") ?? store.lastPicture;
}

/** Forgets all results. The targets stay only to keep their cards in place. */
export function markDisconnected() {
  store.live = false;
  store.health = undefined;
  forgetCase();
}

export function keepOnlyMaps(names) {
  keepOnly(store.maps, names);
}

/** Returns a key that differs between any two cases, even across restarts of the service. */
export const caseKey = (scene = store.scene) => `${scene.case} ${scene.started}`;

export const targetNamed = (name) => store.scene.targets.find((target) => target.name === name);

/** Returns the cores that were taken at a target in its present position. */
export function coresAt(target) {
  return target.cores ? store.cores.filter((core) => core.target.id === target.id).slice(-target.cores) : [];
}

/** Returns a short tag such as "#3", the target's place in the list, if its name is long. */
export function tagOf(name) {
  const at = store.scene.targets.findIndex((target) => target.name === name);
  return at >= 0 && [...name].length > SHORT_NAME_CHARACTERS ? `#${at + 1}` : "";
}

/** Returns the name after its tag, so that targets can be told apart even if the end is cut off. */
export const taggedName = (name) => `${tagOf(name)} ${name}`.trimStart();

/** Whether the site has this stream. Until the service has said, it may have either. */
export const hasStream = (stream) => !store.health || stream in store.health.streams;

/** Returns a stream's status and progress, or nothing while the health is still the last case's. */
export const streamHealth = (stream) => (isHealthOfThisCase ? store.health.streams[stream] : undefined);

function takeScene(scene) {
  if (caseKey(scene) !== caseKey()) {
    forgetCase();
    store.namesUsed.clear();
  }
  const names = scene.targets.map((target) => target.name);
  for (const name of names) store.namesUsed.add(name);
  keepOnly(store.grades, names);
  keepOnly(store.perfusions, names);
  store.scene = scene;
}

function takeFindings({ case: number, cores, names }) {
  if (number !== store.scene.case) return;
  store.cores = cores;
  for (const name of [...names, ...cores.map((core) => core.target.name)]) store.namesUsed.add(name);
}

function forgetCase() {
  store.cores = [];
  isHealthOfThisCase = false;
  store.lastPicture = store.guide = undefined;
  for (const byName of [store.grades, store.perfusions, store.maps, store.outlines, store.suggestions])
    byName.clear();
}

function keepOnly(byName, names) {
  for (const name of byName.keys()) if (!names.includes(name)) byName.delete(name);
}
