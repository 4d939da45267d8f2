// Keeps the page of an unfinished run up to date until it ends.
"use strict";
{
  const current = () => document.getElementById("periodic-run");

  async function follow() {
    if (!current().hasAttribute("data-unfinished")) return;
    await new Promise((resolve) => setTimeout(resolve, 1500));
    try {
      if (!document.hidden) {
        const response = await fetch(location.href);
        const page = new DOMParser().parseFromString(await response.text(), "text/html");
        const fresh = page.getElementById("periodic-run");
        if (!fresh) return; // signed out, or the run was pruned
        // Only a new status is worth taking the reader's focus and selection for.
        const verdict = (run) => run.querySelector(".periodic-verdict").textContent;
        if (verdict(fresh) !== verdict(current())) current().replaceWith(fresh);
        if (!page.getElementById("periodic-banner")) document.getElementById("periodic-banner")?.remove();
      }
    } catch {
      // The server may be restarting; ask again.
    }
    follow();
  }

  follow();
}
