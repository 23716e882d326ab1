const DOUBLE_TAP_MS = 400;

/**
 * A stack of screens that follows the browser's Back and Forward buttons.
 *
 * History entries hold only a sequence number, so the browser stores no answer. The page's own
 * Back button moves `index` without traversing the history, which is asynchronous.
 */
class ScreenStack {
  #screens;
  #render;
  #entryNumber = history.state?.entryNumber ?? 0;
  #pointerType = "";
  #hasChangedSinceClick = false;
  index = 0;

  constructor(firstScreen, render) {
    this.#screens = [firstScreen];
    this.#render = render;
    history.scrollRestoration = "manual";
    addEventListener("popstate", ({ state }) => this.#followHistory(state?.entryNumber ?? 0));
    addEventListener("pointerdown", ({ pointerType }) => (this.#pointerType = pointerType), true);
    addEventListener("click", (event) => this.#ignoreDoubleClick(event), true);
    addEventListener("keydown", (event) => this.#ignoreKeyRepeat(event), true);
  }

  get current() {
    return this.#screens[this.index];
  }

  push(screen) {
    this.#screens.splice(this.index + 1, Infinity, screen);
    this.moveTo(this.index + 1);
    history.pushState({ entryNumber: this.#entryNumber + 1 }, "");
    this.#entryNumber = history.state?.entryNumber ?? 0; // a rate-limited push is dropped
  }

  moveTo(index) {
    this.index = Math.max(0, Math.min(index, this.#screens.length - 1));
    this.#hasChangedSinceClick = true;
    this.#ignoreDoubleTap();
    this.#render(this.current);
  }

  #followHistory(entryNumber) {
    const index = this.index + entryNumber - this.#entryNumber;
    this.#entryNumber = entryNumber;
    if (this.index === 0 && index < 0) history.back(); // skip entries left by a restart or a reload
    else this.moveTo(index);
  }

  /** The second click would act on a screen that has not been read. */
  #ignoreDoubleClick(event) {
    if (event.detail > 1 && this.#pointerType === "mouse" && this.#hasChangedSinceClick) {
      event.preventDefault();
      event.stopPropagation();
    } else {
      this.#hasChangedSinceClick = false;
    }
  }

  /** Taps have no reliable click count, so a new screen takes none for `DOUBLE_TAP_MS`. */
  #ignoreDoubleTap() {
    if (!["touch", "pen"].includes(this.#pointerType)) return;
    const { style } = document.body;
    style.pointerEvents = "none";
    setTimeout(() => (style.pointerEvents = ""), DOUBLE_TAP_MS);
  }

  /** A held Enter key would press the focused button again and again. */
  #ignoreKeyRepeat(event) {
    if (event.repeat && event.key === "Enter") event.preventDefault();
  }
}
