// Keeps the page of an unfinished run up to date until it ends.
"use strict";
{
  const current = () => document.getElementById("periodic-run");

  // Brings the progress and the output up to date, and follows the output's end if that is in view.
  function showActivity(page) {
    for (const id of ["periodic-progress", "periodic-times", "periodic-cursor"]) {
      const fresh = page.getElementById(id);
      if (fresh) document.getElementById(id)?.replaceWith(fresh);
    }
    const output = document.getElementById("periodic-output");
    const [shown, text] = [output.textContent, page.getElementById("periodic-output").textContent];
    if (text === shown) return;
    const isAtEnd = output.scrollTop + output.clientHeight >= output.scrollHeight - 4;
    if (text.startsWith(shown)) output.append(text.slice(shown.length)); // keeps a selection
    else output.textContent = text;
    document.getElementById("periodic-printed").hidden = false;
    if (isAtEnd) output.scrollTop = output.scrollHeight;
  }

  function showEndOfOutput() {
    const output = document.getElementById("periodic-output");
    output.scrollTop = output.scrollHeight;
  }

  async function follow() {
    if (!current().hasAttribute("data-unfinished")) return;
    await new Promise((resolve) => setTimeout(resolve, 1000));
    try {
      if (!document.hidden) {
        const response = await fetch(location.href);
        const page = new DOMParser().parseFromString(await response.text(), "text/html");
        const fresh = page.getElementById("periodic-run");
        if (!fresh) return; // signed out, or the run was pruned
        // Only a new status is worth taking the reader's focus and selection for.
        const verdict = (run) => run.querySelector(".periodic-verdict").textContent;
        if (verdict(fresh) === verdict(current())) {
          showActivity(page);
        } else {
          current().replaceWith(fresh);
          showEndOfOutput();
        }
        if (!page.getElementById("periodic-banner")) document.getElementById("periodic-banner")?.remove();
      }
    } catch {
      // The server may be restarting; ask again.
    }
    follow();
  }

  if (current().hasAttribute("data-unfinished")) showEndOfOutput();
  follow();
}
