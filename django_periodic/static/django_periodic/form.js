// The entry form: a live preview, presets and a job picker. The form also works without this.
"use strict";
{
  const form = document.getElementById("entry_form");
  const input = (name) => form.querySelector(`[name="${name}"]`);
  const PREVIEWED = ["job", "schedule", "timezone", "starts_at", "ends_at"].filter(input);
  const PANELS = ["periodic-job-preview", "periodic-schedule-preview"];
  const announce = (field) => field.dispatchEvent(new Event("input", { bubbles: true }));

  function element(tag, properties, ...children) {
    const made = Object.assign(document.createElement(tag), properties);
    made.append(...children);
    return made;
  }

  function keepPreviewFresh({ previewUrl, failure }) {
    let timer, request;

    async function refresh() {
      request?.abort();
      const { signal } = (request = new AbortController());
      const query = new URLSearchParams(PREVIEWED.map((name) => [name, input(name).value]));
      let answer;
      try {
        const response = await fetch(`${previewUrl}?${query}`, { signal });
        answer = new DOMParser().parseFromString(await response.text(), "text/html");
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
    input("_preview")?.remove();
  }

  function offerPresets(preset, time, schedule) {
    function showTime() {
      time.closest(".fieldBox").classList.toggle("periodic-unused", !preset.value.includes("{"));
    }

    function apply() {
      showTime();
      if (!preset.value) return;
      const at = time.value || "09:00";
      const [hour, minute] = at.split(":").map(Number);
      schedule.value = preset.value.replace("{minute}", minute).replace("{hour}", hour).replace("{time}", at);
      announce(schedule);
    }

    preset.addEventListener("change", apply);
    time.addEventListener("input", apply);
    schedule.addEventListener("input", (event) => {
      if (event.isTrusted) preset.value = "";
      showTime();
    });
    // The text is already filled in, and is what the preview showed.
    form.addEventListener("formdata", ({ formData }) => formData.delete("preset"));
    showTime();
  }

  function offerJobs(field) {
    const options = [...field.list.options].map(({ value, text, dataset }, index) => {
      const name = element("code", {}, element("strong", {}, value), dataset.parameters);
      const summary = element("span", { className: "periodic-aside periodic-quiet" }, text);
      const option = element("li", { id: `periodic-job-${index}`, role: "option" }, name, summary);
      option.dataset.value = value;
      return option;
    });
    const list = element("ul", { id: "periodic-job-list", role: "listbox", hidden: true }, ...options);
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
      const words = text.toLowerCase().split(/\s+/);
      for (const option of options) {
        option.hidden = !words.every((word) => option.textContent.toLowerCase().includes(word));
      }
      setOpen(options.some((option) => !option.hidden));
    }

    function choose(option) {
      field.value = option.dataset.value;
      announce(field);
      setOpen(false);
    }

    field.addEventListener("click", () => search(""));
    field.addEventListener("input", () => search(field.value));
    field.addEventListener("blur", () => setOpen(false));
    field.addEventListener("keydown", (event) => {
      const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
      if (step) {
        if (list.hidden) search("");
        const shown = options.filter((option) => !option.hidden);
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
    let isEdited = false;
    form.addEventListener("input", () => (isEdited = true));
    summary.addEventListener("click", (event) => {
      const leaves = event.target.closest("button, a[href]");
      if (leaves && isEdited && !confirm(summary.dataset.unsaved)) event.preventDefault();
    });
  }

  const preview = form.querySelector("[data-preview-url]");
  const summary = document.querySelector(".periodic-summary");
  if (preview) keepPreviewFresh(preview.dataset);
  if (input("preset") && input("schedule")) offerPresets(input("preset"), input("preset_time"), input("schedule"));
  if (input("job") && input("backend") && !summary) proposeBackend(input("job"), input("backend"));
  if (input("job")) offerJobs(input("job"));
  if (summary) guardUnsavedChanges(summary);
}
