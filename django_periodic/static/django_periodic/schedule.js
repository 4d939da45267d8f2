// The schedule builder: it writes the text as one chooses, and previews without leaving the page.
// It listens on the document, so rows that a formset adds later work too. All works without this.
"use strict";
{
  const part = (widget, name) => widget.querySelector(`[data-part="${name}"]`);
  const textInput = (widget) => widget.querySelector(".periodic-written > input");
  const DAY_GROUPS = {
    "": "week",
    "monday, tuesday, wednesday, thursday, friday": "weekday",
    "monday, tuesday, wednesday, thursday, friday, saturday, sunday": "day",
    "saturday, sunday": "weekend",
  };

  // `Builder.text` does the same on the server.
  function build(widget) {
    const value = (name) => part(widget, name)?.value.trim() ?? "";
    const days = [...widget.querySelectorAll("[data-day]:checked")].map((box) => box.dataset.day).join(", ");
    const unit = value("count") === "1" ? value("unit").slice(0, -1) : value("unit");
    const texts = {
      interval: `every ${value("count")} ${unit}`,
      daily: `every day at ${value("times")}`,
      weekly: `every ${DAY_GROUPS[days] ?? days} at ${value("times")}`,
      monthly: `every month on the ${value("month_day")} at ${value("times")}`,
      once: `at ${value("moment").replace("T", " ")}`,
      after: `after ${value("parent")}`,
      manual: "manual",
    };
    return texts[value("kind")]?.trim();
  }

  // The zone may have been changed since the server suggested a date.
  function suggestTomorrow(widget) {
    const moment = part(widget, "moment");
    if (!("suggested" in moment.dataset)) return;
    try {
      const today = new Date().toLocaleDateString("sv", { timeZone: widget.dataset.zone });
      moment.value = `${new Date(Date.parse(today) + 86_400_000).toISOString().slice(0, 10)}T09:00`;
    } catch {
      // The zone is unknown, so the server's suggestion stays.
    }
  }

  function say(widget, message) {
    const panel = widget.querySelector(".periodic-upcoming");
    panel?.replaceChildren(Object.assign(document.createElement("p"), { textContent: panel.dataset[message] }));
  }

  function write(widget) {
    const text = textInput(widget);
    const built = build(widget);
    if (built === undefined) return;
    // A builder that is put back as it was gives the stored wording back.
    text.value = built === widget.querySelector('[name$="_built"]').value ? text.defaultValue : built;
    text.dispatchEvent(new CustomEvent("input", { bubbles: true, detail: "built" }));
  }

  // Sends the form as the button would, and takes only this widget's preview from the answer.
  async function preview(widget, button) {
    const { form } = button;
    const text = textInput(widget);
    const asked = text.value;
    // A formset ignores the errors of a row that is to be deleted, and would be saved.
    const isSent = ([name, value]) => typeof value === "string" && !name.endsWith("-DELETE");
    const body = new URLSearchParams([...new FormData(form), [button.name, ""]].filter(isSent));
    const address = new URL(form.getAttribute("action") || location.href, document.baseURI);
    const isPost = form.getAttribute("method")?.toLowerCase() === "post";
    if (!isPost) address.search = body;
    let fresh;
    try {
      const response = await fetch(address, isPost ? { method: "POST", body } : {});
      const page = new DOMParser().parseFromString(await response.text(), "text/html");
      fresh = page.getElementsByName(text.name)[0].closest(".periodic-schedule").querySelector(".periodic-upcoming");
    } catch {
      return say(widget, "failure");
    }
    if (text.value === asked) widget.querySelector(".periodic-upcoming").replaceChildren(...fresh.childNodes);
  }

  document.addEventListener("input", ({ target, detail }) => {
    const widget = target.closest?.(".periodic-schedule");
    if (!widget) return;
    if (target === textInput(widget)) {
      if (detail !== "built") part(widget, "kind").value = "";
      return say(widget, "stale");
    }
    if (target.dataset.part === "moment") delete target.dataset.suggested;
    if (target.dataset.part === "kind") suggestTomorrow(widget);
    write(widget);
  });

  document.addEventListener("click", (event) => {
    const button = event.target.closest?.(".periodic-schedule [data-preview]");
    if (!button) return;
    event.preventDefault();
    preview(button.closest(".periodic-schedule"), button);
  });

  // This comes after Back has put earlier values into the inputs.
  addEventListener("pageshow", () => {
    for (const widget of document.querySelectorAll(".periodic-schedule")) {
      widget.querySelector("[data-enter]")?.remove();
      widget.querySelector("[data-preview]")?.setAttribute("type", "button");
      if (textInput(widget).value !== textInput(widget).defaultValue) say(widget, "stale");
    }
  });
}
