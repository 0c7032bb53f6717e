// Light or dark: the system's choice, until the reader makes one.
"use strict";

// A browser may forbid storage, and the page must work all the same.
function remembered(storage, key, value) {
  try {
    if (value !== undefined) window[storage].setItem(`stream-app.${key}`, value);
    return window[storage].getItem(`stream-app.${key}`);
  } catch {
    return null;
  }
}

{
  const system = matchMedia("(prefers-color-scheme: dark)");
  let chosen = remembered("localStorage", "theme");
  const isDark = () => (chosen ? chosen === "dark" : system.matches);
  const apply = () => {
    document.documentElement.dataset.theme = isDark() ? "dark" : "light";
    byId("theme").setAttribute("aria-pressed", isDark());
    dispatchEvent(new Event("themechange"));
  };
  byId("theme").addEventListener("click", () => {
    chosen = isDark() ? "light" : "dark";
    remembered("localStorage", "theme", chosen);
    apply();
  });
  system.addEventListener("change", apply);
  apply();
}
