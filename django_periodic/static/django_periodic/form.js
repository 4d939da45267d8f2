// The entry form: a live preview, inputs for the chosen job, and pickers. The form also works without this.
"use strict";
{
  const form = document.getElementById("entry_form");
  const input = (name) => form.querySelector(`[name="${name}"]`);
  const PREVIEWED = "name job schedule timezone enabled starts_at ends_at calendar on_day_off jitter".split(" ").filter(input);
  const valueOf = (field) => (field.type === "checkbox" ? (field.checked ? "True" : "False") : field.value);
  const parse = async (response) => new DOMParser().parseFromString(await response.text(), "text/html");
  const PANELS = ["periodic-job-preview", "periodic-schedule-preview"];
  const plain = (text) => text.toLowerCase().replaceAll("_", " ").normalize("NFD").replace(/\p{M}/gu, "");
  const announce = (field) => field.dispatchEvent(new Event("input", { bubbles: true }));

  function element(tag, properties, ...children) {
    const made = Object.assign(document.createElement(tag), properties);
    made.append(...children);
    return made;
  }

  function keepPreviewFresh({ previewUrl, entry, failure }) {
    let timer, request;

    async function refresh() {
      request?.abort();
      const { signal } = (request = new AbortController());
      const query = new URLSearchParams([["id", entry], ...PREVIEWED.map((name) => [name, valueOf(input(name))])]);
      let answer;
      try {
        answer = await parse(await fetch(`${previewUrl}?${query}`, { signal }));
      } catch {
        if (signal.aborted) return;
      }
      // A preview of the text before would mislead, so a failure replaces it too.
      for (const id of PANELS) {
        const fresh = answer?.getElementById(id)?.childNodes;
        const shown = fresh ?? [element("p", { className: "periodic-bad" }, failure)];
        document.getElementById(id)?.replaceChildren(...shown);
      }
    }

    form.addEventListener("input", ({ target }) => {
      if (!PREVIEWED.includes(target.name)) return;
      clearTimeout(timer);
      timer = setTimeout(refresh, 150);
    });
    // Back puts earlier values into the inputs without an input event.
    addEventListener("pageshow", () => {
      if (PREVIEWED.map(input).some(isEdited)) refresh();
    });
    for (const button of form.querySelectorAll('[name="_preview"]')) button.remove();
  }

  function isEdited(field) {
    if (field.type === "checkbox") return field.checked !== field.defaultChecked;
    const first = field.options ? [...field.options].find((option) => option.defaultSelected)?.value : field.defaultValue;
    return field.value !== (first ?? "");
  }

  // Fetches the inputs again when the job or the JSON changes. What was typed into them stays.
  function keepArgumentsFresh() {
    const sources = ["job", "args", "kwargs"].map(input).filter(Boolean);
    const panel = () => document.getElementById("periodic-arguments");
    const shown = () => JSON.parse(input("arguments_shown").value).texts;
    const typed = new Map();
    let timer, request;

    async function refresh() {
      request?.abort();
      const { signal } = (request = new AbortController());
      const sent = [...sources, input("timezone"), input("csrfmiddlewaretoken")].filter(Boolean);
      const body = new URLSearchParams(sent.map(({ name, value }) => [name, value]));
      if (!body.has("job")) body.set("job", JSON.parse(input("arguments_shown").value).job);
      let fresh;
      try {
        fresh = (await parse(await fetch(panel().dataset.url, { method: "POST", body, signal }))).body.firstChild;
      } catch {
        return; // saving shows the right inputs
      }
      if (fresh?.id !== "periodic-arguments") return;
      const focused = panel().contains(document.activeElement) && document.activeElement.name;
      for (const field of panel().querySelectorAll('[name^="argument-"]')) {
        if (isEdited(field) || field.ariaInvalid) typed.set(field.name, [field.value, shown()[field.name.slice(9)]]);
        else typed.delete(field.name);
      }
      panel().replaceWith(fresh);
      for (const [name, [value, first]] of typed) {
        // If the JSON now says something else for this argument, that is the later edit.
        if (input(name) && shown()[name.slice(9)] === first) input(name).value = value;
      }
      if (focused) input(focused)?.focus();
      if ("hasOthers" in fresh.dataset) input("args").closest("details")?.setAttribute("open", "");
    }

    form.addEventListener("input", ({ target }) => {
      if (!sources.includes(target)) return;
      clearTimeout(timer);
      timer = setTimeout(refresh, 150);
    });
    addEventListener("pageshow", () => sources.some(isEdited) && refresh());
  }

  // Replaces an input's datalist with a list that is searched by its descriptions too.
  function offerChoices(field) {
    const id = `periodic-${field.name}`;
    const options = [...field.list.options].map(({ value, text, dataset }, index) => {
      const name = element("code", {}, element("strong", {}, value), dataset.parameters ?? "");
      const summary = element("span", { className: "periodic-aside periodic-quiet" }, text);
      const option = element("li", { id: `${id}-${index}`, role: "option" }, name, " ", summary);
      option.dataset.value = value;
      return option;
    });
    const list = element("ul", { id: `${id}-list`, role: "listbox", hidden: true }, ...options);
    const picker = element("div", { className: "periodic-picker" });
    field.replaceWith(picker);
    picker.append(field, list);
    field.removeAttribute("list");
    field.setAttribute("aria-controls", list.id);
    Object.assign(field, { role: "combobox", ariaAutoComplete: "list", ariaExpanded: "false" });
    let active;

    function highlight(option) {
      active?.removeAttribute("aria-selected");
      active = option;
      active?.setAttribute("aria-selected", "true");
      active?.scrollIntoView({ block: "nearest" });
      field.setAttribute("aria-activedescendant", active?.id ?? "");
    }

    function setOpen(isOpen) {
      list.hidden = !isOpen;
      field.ariaExpanded = String(isOpen);
      highlight(undefined);
    }

    function search(text) {
      const words = plain(text).split(/\s+/).filter(Boolean);
      const isExact = (option) => words.every((word) => plain(option.textContent).split(/[\s,/]+/).includes(word));
      for (const option of options) {
        option.hidden = !words.every((word) => plain(option.textContent).includes(word));
      }
      // Whole words come first, so that "EST" finds New York before Budapest.
      list.replaceChildren(...options.filter(isExact), ...options.filter((option) => !isExact(option)));
      list.scrollTop = 0;
      setOpen(options.some((option) => !option.hidden));
    }

    function choose(option) {
      field.value = option.dataset.value;
      announce(field);
      setOpen(false);
    }

    field.addEventListener("click", () => search(""));
    field.addEventListener("input", () => search(field.value));
    // The browser's own suggestions would cover the list, but Back restores only inputs that allow them.
    field.addEventListener("focus", () => field.setAttribute("autocomplete", "off"));
    field.addEventListener("blur", () => {
      field.removeAttribute("autocomplete");
      setOpen(false);
    });
    field.addEventListener("keydown", (event) => {
      const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
      if (step) {
        if (list.hidden) search("");
        const shown = [...list.children].filter((option) => !option.hidden);
        highlight(shown.at(active ? (shown.indexOf(active) + step) % shown.length : Math.min(step, 0)));
        event.preventDefault();
      } else if (event.key === "Enter" && active) {
        choose(active);
        event.preventDefault();
      } else if (event.key === "Escape") {
        setOpen(false);
      }
    });
    list.addEventListener("mousedown", (event) => event.preventDefault()); // keeps the focus
    list.addEventListener("click", ({ target }) => {
      const option = target.closest("li");
      if (option) choose(option);
    });
  }

  // The server does the same for a form that is sent without this.
  function proposeBackend(job, backend) {
    const proposals = new Map([...job.list.options].map(({ value, dataset }) => [value, dataset.backend]));
    const proposal = () => proposals.get(job.value.trim()) ?? "";
    let proposed = proposal();
    job.addEventListener("input", () => {
      if (backend.value === proposed || !backend.value) backend.value = proposal();
      proposed = proposal();
    });
  }

  function guardUnsavedChanges(summary) {
    let hasInput = false;
    form.addEventListener("input", () => (hasInput = true));
    summary.addEventListener("click", (event) => {
      const leaves = event.target.closest("button, a[href]");
      if (leaves && hasInput && !confirm(summary.dataset.unsaved)) event.preventDefault();
    });
  }

  const preview = form.querySelector("[data-preview-url]");
  const summary = document.querySelector(".periodic-summary");
  if (preview) keepPreviewFresh(preview.dataset);
  if (input("arguments_shown")) keepArgumentsFresh();
  const builder = form.querySelector(".periodic-schedule");
  input("timezone")?.addEventListener("input", ({ target }) => {
    if (!builder) return;
    builder.dataset.zone = target.value;
    const kind = builder.querySelector('[data-part="kind"]');
    // "Tomorrow" depends on the zone, until somebody chooses a day.
    if (kind.value === "once" && builder.querySelector("[data-suggested]")) announce(kind);
  });
  if (input("job")?.list && input("backend") && !summary) proposeBackend(input("job"), input("backend"));
  for (const field of ["job", "timezone"].map(input)) if (field?.list) offerChoices(field);
  if (summary) guardUnsavedChanges(summary);
}
