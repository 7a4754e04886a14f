// Asks before something is done that cannot be undone.

import { byId, setText } from "./dom.js";

/** An unanswered question goes away, so that it cannot hide the picture or be agreed to much later. */
const PATIENCE_MS = 10_000;

const dialog = byId("question");
let action, timer;

export function ask(title, detail, agreement, onAgree) {
  setText(byId("question-title"), title);
  setText(byId("question-detail"), detail);
  setText(byId("agree-label"), agreement);
  action = onAgree;
  clearTimeout(timer);
  timer = setTimeout(decline, PATIENCE_MS);
  dialog.showModal();
}

export function agree() {
  if (!dialog.open) return;
  dialog.close();
  action();
}

export const decline = () => dialog.close();

byId("agree").addEventListener("click", agree);
byId("decline").addEventListener("click", decline);
