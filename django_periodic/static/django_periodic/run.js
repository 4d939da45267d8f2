// Keeps the page of an unfinished run up to date until it ends, or says why it cannot.
"use strict";
{
  const current = () => document.getElementById("periodic-run");

  // Brings the progress and the output up to date, and follows the output's end if that is in view.
  function showActivity(page) {
    const parts = ["waits", "progress", "times", "cursor", "output-note"];
    for (const id of parts.map((part) => `periodic-${part}`)) {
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

  function showBanners(page) {
    const [shown, fresh] = [document, page].map((each) => each.getElementById("periodic-banners"));
    if (shown && fresh && shown.textContent !== fresh.textContent) shown.replaceWith(fresh);
  }

  // Shows one of the notices that the page holds, "unreachable" or "stopped", or else neither.
  function showNotice(name) {
    for (const notice of current().querySelectorAll("[data-notice]")) {
      notice.hidden = notice.dataset.notice !== name;
    }
    // A time such as "1s ago" is true only for as long as the page is renewed.
    current().classList.toggle("periodic-still", Boolean(name) || !isUnfinished());
  }

  const isUnfinished = () => current().hasAttribute("data-unfinished");

  // Returns false if asking again is of no use, since the reader is signed out or the run is gone.
  async function renew() {
    // A redirect is not followed, since it may lead to another site's login page.
    const options = { redirect: "manual", signal: AbortSignal.timeout(10_000) };
    const response = await fetch(location.href, options);
    if (response.status >= 500 || response.status === 429) throw new Error(response.statusText);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const fresh = page.getElementById("periodic-run");
    if (!fresh) return false;
    showBanners(page);
    // Only a new state is worth taking the reader's focus and selection for.
    if (fresh.dataset.state === current().dataset.state) {
      for (const notice of fresh.querySelectorAll("[data-notice]")) {
        current().querySelector(`[data-notice=${notice.dataset.notice}]`).replaceWith(notice);
      }
      showActivity(page);
    } else {
      current().replaceWith(fresh);
      showEndOfOutput();
    }
    return true;
  }

  async function follow() {
    showEndOfOutput();
    while (isUnfinished()) {
      await new Promise((resolve) => setTimeout(resolve, 1000));
      if (document.hidden) continue;
      try {
        if (!(await renew())) return showNotice("stopped");
        showNotice(null);
      } catch {
        showNotice("unreachable");
      }
    }
  }

  if (isUnfinished()) follow();
}
