// One run: how far it has come while it goes on, and its report at any time.

import { Charts } from "./charts.js";
import { badge, call, clockTime, download, fill, framed, hostName, labelsAndNote, link, make, pause, query, table, when } from "./common.js";

// A browser would break a flag at any hyphen.
const prose = (text) => text.split(/(?<![\w-])(--[a-z][a-z-]+)/).map((piece, n) => (n % 2 ? make("samp", {}, piece) : piece));

export function runView(main, values, status) {
  return new RunView(main, values, status);
}

class RunView {
  constructor(main, values, status) {
    Object.assign(this, { main, id: values.get("run"), chosenTab: values.get("tab") });
    this.heading = make("div", { class: "heading" });
    this.actions = make("div", { class: "actions" });
    this.problem = make("div", { role: "alert" });
    this.tabs = make("nav", { class: "tabs", "aria-label": "Parts of the run" });
    this.body = make("div");
    this.bar = make("progress", { "aria-label": "Progress of the whole run" });
    this.times = make("div", { class: "times" });
    this.activity = make("div");
    this.broken = make("div");
    this.progress = make("section", { class: "progress" }, this.times, this.bar, this.activity, this.broken);
    this.findings = make("div");
    this.cells = make("div");
    this.charts = new Charts();
    main.append(make("div", { class: "title" }, this.heading, this.actions), this.progress, this.problem, this.tabs, this.body);
    this.onStatus(status);
    this.follow(3000, () => this.readOutline());
    this.follow(1000, () => this.readCharts());
  }

  get running() {
    return Boolean(this.status?.busy);
  }

  get stored() {
    return !this.status || this.status.stored;
  }

  get tab() {
    return this.chosenTab ?? (this.running ? "live" : "report");
  }

  onValues(values) {
    this.chosenTab = values.get("tab");
    this.show();
  }

  onTheme() {
    this.charts.draw();
  }

  onStatus(status) {
    const before = [this.running, this.stored].join();
    this.ownUsers = status.own_users;
    this.status = status.run === this.id ? status : null;
    if (this.outline && before !== [this.running, this.stored].join()) this.outline.outdated = true;
    this.show();
  }

  // Calls `read` again and again while the run goes on and someone looks, and once more when it has ended.
  async follow(everyMs, read) {
    for (let done = false; !done && this.main.isConnected; ) {
      const last = !this.running;
      if (this.stored && !document.hidden) done = (await read()) && last;
      for (let waited = 0; waited < everyMs && !done && last !== this.running; waited += 250) await pause(250);
    }
  }

  async readOutline() {
    const last = !this.running;
    try {
      this.outline = await call(`llmload/run?${query({ run: this.id })}`);
      this.failure = null;
    } catch (error) {
      this.failure = last && error.message;
    }
    this.show();
    return true;
  }

  async readCharts() {
    if (this.tab !== "live") return false;
    const data = await call(`llmload/charts?${query({ run: this.id })}`).catch(() => null);
    if (data) await this.charts.draw(data);
    return true;
  }

  show() {
    const failure = this.status?.problem ?? this.failure;
    this.showHeading();
    this.showActions();
    this.showProgress();
    fill(this.problem, [failure, this.refusal, this.status?.warning].map((text) => text && make("p", { class: "notice" }, text)));
    this.tabs.hidden = this.body.hidden = Boolean(failure);
    if (!failure) this.showTab();
  }

  showHeading() {
    const { status, outline } = this;
    const run = outline?.run;
    const verdict = !outline?.outdated && run?.status !== "running" && run?.status;
    const state = status?.problem ? "refused" : this.running ? status.state : verdict;
    const facts = [hostName(status?.host ?? run?.host), run?.model, when(run?.started)];
    fill(
      this.heading,
      make("h1", {}, status?.name ?? run?.name ?? this.id, badge(state), badge(run?.label)),
      make("p", { class: "soft" }, facts.filter(Boolean).join(" · ")),
      run && labelsAndNote(run),
    );
  }

  showActions() {
    const { status, id } = this;
    const files = status?.downloads ?? this.outline?.downloads ?? [];
    const mode = this.running ? { starting: "running" }[status.state] ?? status.state : files.join();
    if (mode === this.mode) return;
    this.mode = mode;
    const post = (path) => (event) => {
      event.target.disabled = true;
      call(path, {}).catch(() => {}).finally(() => (event.target.disabled = false));
    };
    const menu = make("div", {}, files.map((name) => make("a", { href: download(id, name), download: true }, name)));
    const buttons = {
      running: [this.ownUsers && this.userCount(), make("button", { class: "danger", onclick: post("stop") }, "Stop")],
      stopping: make("button", { onclick: post("llmload/skip-drain"), title: "Cut the requests that are in flight" }, "Stop now"),
      reporting: [],
    }[mode] ?? (files.length > 0 && [
      make("a", { class: "button", href: link("runs", { pick: id }) }, "Compare…"),
      make("details", { class: "menu" }, make("summary", { class: "button" }, "Download"), menu),
    ]);
    this.actions.replaceChildren(...make("div", {}, buttons).childNodes);
  }

  userCount() {
    const field = (name, label, value) => make("label", {}, label, make("input", { name, value, autocomplete: "off" }));
    const onsubmit = async (event) => {
      event.preventDefault();
      const left = this.status.left_s; // Locust would drop its run time
      const form = { ...Object.fromEntries(new FormData(event.target)), run_time: left == null ? null : Math.max(1, Math.round(left)) };
      const answer = await call("swarm", form).catch((error) => ({ message: error.message }));
      this.refusal = !answer.success && (Object.values(answer.problems ?? {})[0] ?? answer.message);
      this.show();
    };
    const { target_users: users, spawn_rate: rate } = this.status;
    const fields = [field("user_count", "Users", users), field("spawn_rate", "Per second", rate), make("button", {}, "Update")];
    return users != null && make("form", { class: "count", onsubmit }, fields);
  }

  showProgress() {
    this.progress.hidden = !this.running;
    if (!this.running) return;
    const { done, elapsed_s, left_s, rough, where, figures, users, own_users, cells } = this.status;
    if (done == null) this.bar.removeAttribute("value");
    else this.bar.value = done;
    const finished = cells.filter(([, state]) => state === "finished").length;
    const figure = (value, words) => make("span", {}, make("b", {}, value), ` ${words}`);
    fill(
      this.times,
      done != null && figure(`${Math.floor(done * 100)}%`, "done"),
      figure(clockTime(elapsed_s), "passed"),
      left_s != null && figure(`${rough ? "~" : ""}${clockTime(left_s)}`, "left"),
      own_users && figure(String(users), users === 1 ? "user" : "users"),
      cells.length > 1 && figure(String(finished), finished === 1 ? "cell finished" : "cells finished"),
    );
    fill(this.activity, make("span", {}, where), make("span", { class: "soft" }, figures));
    const broken = this.outline?.findings.find(([level]) => level === "fail"); // on every tab, and without scrolling
    fill(this.broken, broken && make("p", {}, badge("fail"), " ", broken[1]));
  }

  showTab() {
    const { id, tab, running } = this;
    const titles = { live: running ? "Live" : "Timeline", report: "Report", ...this.outline?.tabs };
    const order = new Set([running ? "live" : "report", ...Object.keys(titles)]);
    const item = (key) => make("a", { href: link("run", { run: id, tab: key }), "aria-current": key === tab && "page" }, titles[key]);
    fill(this.tabs, [...order].map(item));
    const content = [tab, tab !== "live" && running].join();
    if (content !== this.content) {
      const address = running ? `llmload/live?${query({ tab })}` : `llmload/report?${query({ run: id, tab })}`;
      const parts = tab === "live" ? [this.charts.element, this.findings, this.cells] : [framed(address, "Report")];
      this.body.replaceChildren(...parts);
      this.charts.draw();
    }
    this.content = content;
    const findings = running ? this.outline?.findings ?? [] : [];
    const finding = ([level, text]) => make("p", { class: "finding" }, badge(level), make("span", {}, prose(text)));
    const recent = running && this.outline?.window_s;
    const scope = `The running cell is judged on its last ${clockTime(recent)} here. Its report will cover all of it.`;
    fill(
      this.findings,
      findings.length > 0 && make("h2", {}, recent ? "Recent findings" : "Findings so far"),
      findings.map(finding),
      recent && make("p", { class: "soft hint" }, scope),
    );
    const row = ([name, state], index) => [`#${index}`, name, badge(state), state === "finished" && badge(this.outline?.results[index])];
    const cells = this.status?.cells ?? this.outline?.cells ?? [];
    fill(this.cells, cells.length > 1 && [make("h2", {}, "Cells"), table(["", "Cell", "State", "Checks"], cells.map(row))]);
  }
}
