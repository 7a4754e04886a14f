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
  /** By name. A blank map is simply absent. */
  maps: new Map(),
  /** The newest picture of this case, kept when it is blanked: where the probe was last known to be. */
  lastPicture: undefined,
  health: undefined,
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
    else if (result.blank) store.maps.delete(result.name);
    else if (result.type === "map") store.maps.set(result.name, result);
  }
  store.lastPicture = store.maps.get("rf.bmode") ?? store.maps.get("dce.picture") ?? store.lastPicture;
}

/** Without the service nothing is known. The targets stay only to keep their cards in place. */
export function loseService() {
  store.live = false;
  store.health = undefined;
  forgetCase();
}

export function keepOnlyMaps(names) {
  keepOnly(store.maps, names);
}

/** Differs between any two cases, also from one run of the service to the next. */
export const caseKey = (scene = store.scene) => `${scene.case} ${scene.started}`;

export const targetNamed = (name) => store.scene.targets.find((target) => target.name === name);

/** The cores that were taken at a target where it now is. */
export function coresAt(target) {
  return target.cores ? store.cores.filter((core) => core.target.id === target.id).slice(-target.cores) : [];
}

/** For a long name, such as "#3": its place in the list, which stands for it where there is little room. */
export function tagOf(name) {
  const at = store.scene.targets.findIndex((target) => target.name === name);
  return at >= 0 && [...name].length > SHORT_NAME_CHARACTERS ? `#${at + 1}` : "";
}

/** Its start tells the target from every other, even if the end is cut off. */
export const taggedName = (name) => `${tagOf(name)} ${name}`.trimStart();

/** Whether the site has this stream. Until the service has said, it may have either. */
export const hasStream = (stream) => !store.health || stream in store.health.streams;

/** A stream's status and progress. Health comes once a second, so at first it tells of the last case. */
export const conditionOf = (stream) => (isHealthOfThisCase ? store.health.streams[stream] : undefined);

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
  store.lastPicture = undefined;
  for (const held of [store.grades, store.perfusions, store.maps]) held.clear();
}

function keepOnly(held, names) {
  for (const name of held.keys()) if (!names.includes(name)) held.delete(name);
}
