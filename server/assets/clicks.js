// Holds back live updates while a person presses a control. The browser drops a click whose target is replaced or moved
// between the press and the release.

const CONTROLS = "a, button, input, label, summary";

let clickEnded = Promise.resolve();
let endClick = () => {};

/**
 * Resolves once the click that is in progress has been handled, or at once if there is none.
 * @type {() => Promise<void>}
 */
export const afterClick = () => clickEnded;

document.addEventListener("pointerdown", ({ target, button }) => {
  if (button !== 0 || !(target instanceof Element) || !target.closest(CONTROLS)) return;
  endClick();
  clickEnded = new Promise((resolve) => {
    endClick = resolve;
  });
});

// A context menu swallows the release, so the next move with no button down also ends the click.
for (const type of /** @type {const} */ (["pointerup", "pointercancel", "pointermove"])) {
  document.addEventListener(type, ({ buttons }) => {
    // The browser sends the click right after the release, so the updates wait for one more task.
    if (buttons === 0) setTimeout(endClick);
  });
}
