// What the last run changed, and undoing or redoing it.

/** @import { Changes } from "./types.js" */

import { Refusal, request } from "./api.js";
import { diff, find, make, reporting } from "./dom.js";

/** How the server says that somebody else changed some of the files too. */
const EDITED_SINCE = 412;

const dialog = find("dialog", "changes");
const body = find("div", "changes-body");
const trouble = find("p", "undo-trouble");
const undoButton = find("button", "undo");
const redoButton = find("button", "redo");
const forceButton = find("button", "undo-force");

/** @type {Changes["step"]} */
let shownStep = null;

undoButton.onclick = () => restore("undo", false);
redoButton.onclick = () => restore("redo", false);

export async function openChanges() {
  undoButton.hidden = redoButton.hidden = forceButton.hidden = true;
  body.replaceChildren();
  dialog.showModal();
  await reporting(trouble, async () => {
    /** @type {Changes} */
    const { heading, step, canRedo, files, more } = await request("GET", "live/changes");
    undoButton.hidden = heading === null;
    redoButton.hidden = !canRedo;
    shownStep = step;
    body.replaceChildren(
      make("p", { className: "muted" }, heading ?? "No run has changed anything here yet."),
      ...files.map(file),
      more ? make("p", { className: "muted" }, `And ${more} more: see caravan diff.`) : "",
    );
  });
}

/**
 * @param {Changes["files"][number]} change
 * @returns {HTMLElement}
 */
function file({ line, diff: patch }) {
  const summary = make("summary", {}, make("code", {}, line));
  return make("details", { className: "call", open: true }, summary, patch && diff(patch));
}

/**
 * @param {"undo" | "redo"} action
 * @param {boolean} force
 */
function restore(action, force) {
  forceButton.onclick = () => restore(action, true);
  redoButton.hidden = true;
  return reporting(trouble, async () => {
    try {
      await request("POST", `live/${action}`, { force, step: shownStep });
      dialog.close();
    } catch (error) {
      forceButton.hidden = !(error instanceof Refusal && error.status === EDITED_SINCE);
      throw error;
    }
  });
}
