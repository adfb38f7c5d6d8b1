// The body of each llmload tab in Locust's page: a line of progress, the downloads, and the live report in a frame.
// Names come from outside, so they are only ever set as text.

function make(tag, properties = {}, ...children) {
  const { style, ...rest } = properties;
  const element = Object.assign(document.createElement(tag), rest);
  element.style.cssText = style ?? "";
  element.append(...children);
  return element;
}

class LlmloadTab extends HTMLElement {
  connectedCallback() {
    this.tab = new URLSearchParams(location.search).get("tab");
    this.head = make("div");
    const frame = make("iframe", {
      src: `./llmload/live?tab=${encodeURIComponent(this.tab)}`,
      title: "llmload results",
      style: "width: 100%; height: calc(100vh - 210px); min-height: 480px; border: 0; background: white",
    });
    this.replaceChildren(this.head, frame);
    this.timer = setInterval(() => this.refresh(), 1000);
    this.refresh();
  }

  disconnectedCallback() {
    clearInterval(this.timer);
  }

  async refresh() {
    const text = await fetch("./llmload/status").then((response) => response.ok && response.text(), () => null);
    if (!text || text === this.shown) return;
    this.shown = text;
    const status = JSON.parse(text);
    const link = (href, label) => make("a", { href, target: "_blank", style: "color: inherit" }, label);
    const bar = make("progress", status.done == null ? {} : { value: status.done });
    const line = make(
      "div",
      { style: "display: flex; flex-wrap: wrap; gap: 4px 16px; align-items: center; margin-bottom: 8px; font-size: 14px" },
      make("strong", {}, status.where),
      status.done === 1 ? "" : bar,
      make("span", { style: "flex: 1" }, status.figures ?? ""),
      link("./llmload/live", "Full page"),
      ...(status.downloads ?? []).map((name) => link(`./llmload/download/${name}`, name)),
    );
    this.head.replaceChildren(line, ...(this.tab === "llmload-cells" ? this.cells(status) : []));
  }

  cells(status) {
    const cell = (tag, text) => make(tag, { style: "padding: 8px 32px 8px 0; text-align: left; border-bottom: 1px solid #8884" }, text);
    const rows = (status.cells ?? []).map((row, index) => make("tr", {}, ...[index, ...row].map((text) => cell("td", text))));
    const titles = make("tr", {}, ...["#", "Cell", "State"].map((title) => cell("th", title)));
    return [
      make("table", { style: "border-collapse: collapse; width: 100%" }, titles, ...rows),
      make("p", {}, status.folder ? `Stored in ${status.folder}` : ""),
    ];
  }
}

customElements.define("llmload-tab", LlmloadTab);

// Open on the report rather than on Locust's statistics. This script runs before Locust's, which is a module.
if (!new URLSearchParams(location.search).has("tab")) history.replaceState(null, "", "?tab=llmload-report");

// Locust folds custom fields away, but the scenario is the first thing to choose.
const unfolded = new WeakSet();
new MutationObserver(() => {
  const fold = document.querySelector("[name=scenario]")?.closest(".MuiAccordion-root")?.querySelector("[aria-expanded]");
  if (fold && !unfolded.has(fold)) {
    unfolded.add(fold);
    fold.click();
  }
}).observe(document.body, { childList: true, subtree: true });
