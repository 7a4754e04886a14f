// What the service says is true now. Everything on the page is drawn from this and from `choices`.

export const store = {
  live: false,
  scene: { targets: [] },
  grades: new Map(),
  perfusions: new Map(),
  /** By name. A blank map is simply absent. */
  maps: new Map(),
  health: undefined,
};

let isHealthOfThisCase = false;

export function takeResults(results) {
  store.live = true;
  for (const result of results) {
    if (result.type === "scene") takeScene(result);
    else if (result.type === "grade") store.grades.set(result.target, result);
    else if (result.type === "perfusion") store.perfusions.set(result.target, result);
    else if (result.type === "health") [store.health, isHealthOfThisCase] = [result, true];
    else if (result.blank) store.maps.delete(result.name);
    else store.maps.set(result.name, result);
  }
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

export const targetNamed = (name) => store.scene.targets.find((target) => target.name === name);

/** Whether the site has this stream. Until the service has said, it may have either. */
export const hasStream = (stream) => !store.health || stream in store.health.streams;

/** A stream's status and progress. Health comes once a second, so at first it tells of the last case. */
export const conditionOf = (stream) => (isHealthOfThisCase ? store.health.streams[stream] : undefined);

function takeScene(scene) {
  if (scene.case !== store.scene.case) forgetCase();
  const names = scene.targets.map((target) => target.name);
  keepOnly(store.grades, names);
  keepOnly(store.perfusions, names);
  store.scene = scene;
}

function forgetCase() {
  isHealthOfThisCase = false;
  for (const held of [store.grades, store.perfusions, store.maps]) held.clear();
}

function keepOnly(held, names) {
  for (const name of held.keys()) if (!names.includes(name)) held.delete(name);
}
