// Redraws the page from /snapshot. Text only ever goes in through textContent and title.

/**
 * @typedef {{ job: string, kind: string, stage: string, partition: number | null, device: number,
 *   worker: number, start: number, end: number | null }} Span
 * @typedef {{ uptime: number, spans: Span[], [part: string]: any }} Snapshot
 * @typedef {{ key: string | number, cells: Record<string, string | number | null>, isBad?: boolean }} Row
 */

const LONGEST_WATERFALL = 60;
/** `cuzk cancel` takes the beginning of a job's id. */
const SHORT_ID = 8;
/** Data that is older than this many seconds is marked. */
const STALE_AFTER = 3;

/** When the page last had a snapshot. @type {Date | null} */
let received = null;

/** @type {(id: string) => HTMLElement} */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @type {(tag: string, text?: string | number, className?: string) => HTMLElement} */
function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: String(text), className });
}

/** @type {(bytes: number) => string} */
function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(bytes || 1) / 10));
  return `${(bytes / 1024 ** power).toFixed(power ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @type {(seconds: number) => string} */
function duration(seconds) {
  if (seconds < 120) return `${seconds.toFixed(0)} s`;
  return seconds < 7200 ? `${(seconds / 60).toFixed(0)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

/** @type {(seconds: number) => string} */
const brief = (seconds) => (seconds < 120 ? `${seconds.toFixed(1)} s` : duration(seconds));

/** @type {(time: string | Date) => string} */
const moment = (time) => new Date(time).toLocaleString(undefined, { timeZoneName: "short" });

/** @type {(id: string | null) => string | null} */
const shortId = (id) => (id && /^[0-9a-f]+$/.test(id) ? id.slice(0, SHORT_ID) : id);

/** @type {(record: any) => string} */
const outcome = (record) => record.outcome + (record.late ? ", late" : "");

/** Text that is set anew loses the reader's selection, so text that is the same is left alone.
 * @type {(node: Element, text: string | number) => void} */
function setText(node, text) {
  if (node.textContent !== String(text)) node.textContent = String(text);
}

/** Makes `parent`'s children those of `keys`, in order. One that it has already is not touched.
 * @type {(parent: HTMLElement, tag: string, keys: string[]) => HTMLElement[]} */
function keyedChildren(parent, tag, keys) {
  const existing = new Map();
  for (const child of /** @type {HTMLElement[]} */ ([...parent.children])) {
    if (keys.includes(child.dataset.key ?? "")) existing.set(child.dataset.key, child);
    else child.remove();
  }
  return keys.map((key, index) => {
    const child = existing.get(key) ?? element(tag);
    child.dataset.key = key;
    if (parent.children[index] !== child) parent.insertBefore(child, parent.children[index]);
    return child;
  });
}

/** @type {(id: string, items: any[], describe: (item: any, index: number) => Row) => void} */
function table(id, items, describe) {
  const rows = items.map(describe);
  const [head, body] = ["thead", "tbody"].map(
    (tag) =>
      /** @type {HTMLElement} */ (byId(id).querySelector(tag)) ??
      byId(id).appendChild(element(tag)),
  );
  const labels = Object.keys(rows[0]?.cells ?? {});
  for (const th of keyedChildren(keyedChildren(head, "tr", ["labels"])[0], "th", labels)) {
    setText(th, th.dataset.key ?? "");
  }
  if (!rows.length) rows.push({ key: "none", cells: { "": "none" } });
  const keys = rows.map((row) => String(row.key));
  keyedChildren(body, "tr", keys).forEach((tr, index) => {
    const { cells, isBad } = rows[index];
    tr.className = isBad ? "bad" : "";
    for (const td of keyedChildren(tr, "td", Object.keys(cells))) {
      if (td.dataset.key) td.dataset.label = td.dataset.key;
      setText(td, cells[td.dataset.key ?? ""] ?? "");
    }
  });
}

/** @type {(now: Snapshot) => void} */
function waterfall(now) {
  /** @type {(span: Span) => number} */
  const endOf = (span) => span.end ?? now.uptime;
  const end = Math.max(0, ...now.spans.map(endOf));
  const start = Math.max(now.spans[0]?.start ?? 0, end - LONGEST_WATERFALL);
  const spans = now.spans.filter((span) => endOf(span) > start);
  const until = now.uptime - end < 1 ? "now" : `${duration(now.uptime - end)} ago`;
  setText(
    byId("window"),
    spans.length ? `${(end - start).toFixed(1)} s until ${until}` : "none yet",
  );

  /** @type {Map<string, HTMLElement>} */
  const tracks = new Map();
  for (const span of spans.sort((a, b) => a.device - b.device || a.worker - b.worker)) {
    const name = `device ${span.device} worker ${span.worker}`;
    const track = tracks.get(name) ?? element("div", "", "track");
    tracks.set(name, track);
    const from = Math.max(span.start, start);
    const share = (100 * (endOf(span) - from)) / (end - start);
    const part = span.partition ?? "all";
    const bar = element("div", span.stage === "device" && share > 1.2 ? part : "", span.stage);
    bar.style.left = `${(100 * (from - start)) / (end - start)}%`;
    bar.style.width = `${share}%`;
    bar.title = `${span.kind} ${span.job}, partition ${part}: ${span.stage}, ${(endOf(span) - span.start).toFixed(3)} s`;
    track.append(bar);
  }
  const rows = [...tracks].map(([name, track]) => {
    const row = element("div", "", "row");
    row.append(element("span", name), track);
    return row;
  });
  if (rows.length) rows.push(timeAxis(now, start, end));
  byId("waterfall").replaceChildren(...rows);
}

/** The time of day at the waterfall's start, and the seconds from there on.
 * @type {(now: Snapshot, start: number, end: number) => HTMLElement} */
function timeAxis(now, start, end) {
  const first = new Date(Date.parse(now.started) + 1000 * start);
  const axis = element("div", "", "axis");
  for (const share of [0, 0.25, 0.5, 0.75, 1]) {
    axis.append(element("span", `${(share * (end - start)).toFixed(1)} s`));
  }
  const row = element("div", "", "row");
  row.append(element("span", first.toLocaleTimeString(undefined, { timeZoneName: "short" })), axis);
  return row;
}

/** The share of the time in which any job had the device. A WinningPoSt runs beside other work, so
 * spans may overlap.
 * @type {(now: Snapshot, device: number) => string} */
function recentUse(now, device) {
  const start = Math.max(0, now.uptime - LONGEST_WATERFALL, now.spans[0]?.start ?? 0);
  const spans = now.spans.filter((span) => span.device === device && span.stage === "device");
  let held = 0;
  let counted = start;
  for (const span of spans.sort((a, b) => a.start - b.start)) {
    const end = span.end ?? now.uptime;
    held += Math.max(0, end - Math.max(span.start, counted));
    counted = Math.max(counted, end);
  }
  return `${(held && (100 * held) / (now.uptime - start)).toFixed(0)}%`;
}

/** @type {(text: string, className: string) => void} */
function badge(text, className) {
  setText(byId("phase"), text);
  byId("phase").className = className;
  document.title = `${byId("host").textContent || "cuzk"}: ${text}`;
}

/** The badge is green only if nothing needs an operator.
 * @type {(now: Snapshot) => void} */
function health(now) {
  /** @type {{ devices: any[], skipped_devices: any[], key_files: any[] }} */
  const { devices, skipped_devices: skipped, key_files: files } = /** @type {any} */ (now);
  const faults = devices.flatMap((device, index) =>
    device.fault === null ? [] : [`Device ${index} is out of service: ${device.fault}`],
  );
  const missing = files.filter((file) => file.missing).map((file) => file.circuit);
  const problems = [
    ...now.post_problems,
    ...faults,
    ...skipped.map((gpu) => `cuda:${gpu.ordinal} is skipped: ${gpu.reason}`),
    ...(missing.length ? [`No key files for ${missing.join(", ")}`] : []),
    ...files
      .filter((file) => file.problem)
      .map((file) => `${file.circuit} cannot be loaded: ${file.problem}`),
    ...files
      .filter((file) => file.stalled_seconds !== null)
      .map((file) => `The file system of the ${file.circuit} key does not answer`),
    ...now.derivations
      .filter((/** @type {any} */ one) => one.state === "failed")
      .map((/** @type {any} */ one) => `The ${one.circuit} key cannot be derived: ${one.cause}`),
    ...(now.history_problem ? [`The history cannot be saved: ${now.history_problem}`] : []),
  ];
  setText(byId("host"), now.host);
  for (const item of keyedChildren(byId("problems"), "li", problems)) {
    setText(item, item.dataset.key ?? "");
  }
  if (now.post_problems.length) badge(`${now.phase}, but a PoSt would fail`, "bad");
  else if (faults.length) badge(`${now.phase}, with a faulty device`, "bad");
  else badge(now.phase, now.phase === "serving" && !problems.length ? "good" : "");
}

/** @type {(now: Snapshot) => void} */
function work(now) {
  table("jobs", now.jobs, (job) => ({
    // A job that is cancelled and sent again is there twice for a moment.
    key: `${job.id} ${job.admitted}`,
    cells: {
      Job: shortId(job.id),
      Circuit: job.circuit,
      State: job.state,
      Partitions: `${job.partitions.filter((/** @type {any} */ p) => p.state === "done").length} of ${job.partitions.length}`,
      Age: duration(now.uptime - job.admitted),
      "Request id": job.request_id,
    },
  }));
  setText(byId("since"), `since ${moment(now.started)}`);
  table("queues", now.queues, (queue) => ({
    key: queue.kind,
    cells: {
      Kind: queue.kind,
      Waiting: queue.pending,
      Running: queue.in_progress,
      Completed: queue.completed,
      Failed: queue.failed,
      Cancelled: queue.cancelled,
      Refused: queue.refused,
      Late: queue.late,
    },
  }));
}

/** A job that its daemon died with has no times.
 * @type {(record: any) => Record<string, string | null>} */
function times({ outcome, total_ms: total, proving_ms: proving }) {
  const isKnown = outcome !== "failed" || total > 0;
  return {
    Took: isKnown ? brief(total / 1000) : "unknown",
    Waiting: proving === null ? null : brief(Math.max(0, total - proving) / 1000),
    Proving: proving === null ? null : brief(proving / 1000),
  };
}

/** What the history says, which outlasts a restart.
 * @type {(now: Snapshot) => void} */
function past(now) {
  byId("trouble-section").hidden = !now.post_trouble.length;
  table("trouble", now.post_trouble, ({ count, latest }) => ({
    key: `${latest.kind} ${outcome(latest)}`,
    isBad: true,
    cells: {
      Kind: latest.kind,
      Outcome: outcome(latest),
      Count: count,
      Latest: moment(latest.received),
      Job: shortId(latest.job),
      Took: times(latest).Took,
      Cause: latest.cause,
    },
  }));
  table("speeds", now.speeds, (speed) => ({
    key: speed.circuit,
    cells: {
      Circuit: speed.circuit,
      "A proof every": `${speed.seconds_per_proof.toFixed(2)} s`,
      "A day, if never idle": Math.round(speed.proofs_per_day).toLocaleString(),
      "Mean wait": brief(speed.waiting_seconds),
      "Proofs timed": speed.proofs,
    },
  }));
  table("history", [...now.recent].reverse(), (record) => ({
    key: record.number,
    isBad: record.late || record.outcome !== "completed",
    cells: {
      Received: moment(record.received),
      Job: shortId(record.job),
      Outcome: outcome(record),
      Circuit: record.circuit,
      Miner: record.miner === null ? null : `f0${record.miner}`,
      Sector: record.sector,
      ...times(record),
      Device: record.devices.join(", "),
      Caller: record.caller,
      "Request id": record.request_id,
      Cause: record.cause,
    },
  }));
  const earlier = now.earlier_records;
  setText(byId("left-out"), earlier ? `${earlier} more are left out; cuzk jobs lists them.` : "");
}

/** @type {(now: Snapshot) => void} */
function resources(now) {
  const cuda = now.cuda ? `CUDA ${now.cuda} for ${now.architectures.join(" ")}` : "without CUDA";
  setText(
    byId("summary"),
    `version ${now.version}, commit ${now.commit ?? "unknown"}, ${cuda} · ` +
      `up ${duration(now.uptime)} · host memory ${size(now.host_memory_used)} of ` +
      `${size(now.host_memory_budget)} · requests ${size(now.queued_bytes)}` +
      (now.held_calls > 0 ? ` · calls held ${now.held_calls}` : ""),
  );
  table("devices", now.devices, (device, index) => ({
    key: index,
    isBad: device.fault !== null,
    cells: {
      Device: index,
      What: device.description,
      Memory:
        device.ordinal === null
          ? "the host's"
          : `${size(device.memory_used)} of ${size(device.memory_budget)}`,
      "Recent use": recentUse(now, index),
      State: device.fault === null ? "in service" : "out of service",
    },
  }));
  table("keys", now.keys, (key, index) => ({
    key: index,
    cells: {
      Circuit: key.circuit,
      Key: key.key,
      Device: key.device,
      "On the GPU": size(key.device_bytes),
      "In host memory": size(key.host_bytes),
      "In its file": size(key.file_bytes),
      State:
        (key.in_use ? "in use" : `idle for ${duration(key.idle_seconds)}`) +
        (key.kept ? ", kept" : ""),
    },
  }));
}

/** It has a timer of its own, because a request to a frozen daemon takes seconds to fail. */
function markIfStale() {
  if (received === null) return;
  const age = (Date.now() - received.getTime()) / 1000;
  const isStale = age > STALE_AFTER;
  document.body.classList.toggle("stale", isStale);
  byId("stale").hidden = !isStale;
  if (isStale) {
    badge("unreachable", "bad");
    const time = moment(received);
    setText(
      byId("stale"),
      `The daemon does not answer. This is from ${time}, ${duration(age)} ago.`,
    );
  }
}

async function refresh() {
  try {
    const reply = await fetch("snapshot", { signal: AbortSignal.timeout(5000) });
    const now = await reply.json();
    for (const draw of [health, work, past, resources, waterfall]) draw(now);
    received = new Date();
    markIfStale();
  } catch {
    badge("unreachable", "bad");
  }
  setTimeout(refresh, 1000);
}

refresh();
setInterval(markIfStale, 1000);
