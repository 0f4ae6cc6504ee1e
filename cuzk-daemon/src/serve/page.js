// Redraws the page from /snapshot. Text only ever goes in through textContent and title.

/**
 * @typedef {{ job: string, kind: string, stage: string, partition: number | null, device: number,
 *   worker: number, start: number, end: number | null }} Span
 * @typedef {{ uptime: number, spans: Span[], [part: string]: any }} Snapshot
 */

const LONGEST_WATERFALL = 60;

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

/** @type {(id: string, heads: string[], items: any[], cells: (item: any, index: number) => (string | number)[]) => void} */
function table(id, heads, items, cells) {
  /** @type {(tag: string, texts: (string | number)[]) => HTMLElement} */
  const row = (tag, texts) => {
    const tr = element("tr");
    tr.append(...texts.map((text) => element(tag, text)));
    return tr;
  };
  const rows = items.map((item, index) => row("td", cells(item, index)));
  byId(id).replaceChildren(...(rows.length ? [row("th", heads), ...rows] : [row("td", ["none"])]));
}

/** @type {(now: Snapshot) => void} */
function waterfall(now) {
  /** @type {(span: Span) => number} */
  const endOf = (span) => span.end ?? now.uptime;
  const end = Math.max(0, ...now.spans.map(endOf));
  const start = Math.max(now.spans[0]?.start ?? 0, end - LONGEST_WATERFALL);
  const spans = now.spans.filter((span) => endOf(span) > start);
  const until = now.uptime - end < 1 ? "now" : `${duration(now.uptime - end)} ago`;
  byId("window").textContent = spans.length
    ? `${(end - start).toFixed(1)} s until ${until}`
    : "none yet";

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
  byId("waterfall").replaceChildren(...rows);
}

/** @type {(now: Snapshot, device: number) => string} */
function recentUse(now, device) {
  const start = Math.max(0, now.uptime - LONGEST_WATERFALL, now.spans[0]?.start ?? 0);
  const held = now.spans
    .filter((span) => span.device === device && span.stage === "device")
    .reduce(
      (sum, span) => sum + Math.max(0, (span.end ?? now.uptime) - Math.max(span.start, start)),
      0,
    );
  return `${Math.min(100, (100 * held) / (now.uptime - start)).toFixed(0)}%`;
}

/** @type {(now: Snapshot) => void} */
function draw(now) {
  Object.assign(byId("phase"), { textContent: now.phase, className: now.phase });
  byId("summary").textContent =
    `version ${now.version} · up ${duration(now.uptime)} · host memory ${size(now.host_memory_used)} of ` +
    `${size(now.host_memory_budget)} · requests ${size(now.queued_bytes)}`;
  table(
    "queues",
    ["Kind", "Waiting", "Running", "Completed", "Failed", "Cancelled"],
    now.queues,
    (q) => [q.kind, q.pending, q.in_progress, q.completed, q.failed, q.cancelled],
  );
  table(
    "devices",
    ["Device", "What", "Memory", "Recent use", "State"],
    now.devices,
    (device, index) => [
      index,
      device.description,
      device.ordinal === null
        ? "the host's"
        : `${size(device.memory_used)} of ${size(device.memory_budget)}`,
      recentUse(now, index),
      device.fault === null ? "in service" : `out of service: ${device.fault}`,
    ],
  );
  byId("skipped").replaceChildren(
    ...now.skipped_devices.map((/** @type {any} */ gpu) =>
      element("p", `cuda:${gpu.ordinal} is skipped: ${gpu.reason}`),
    ),
  );
  table(
    "keys",
    ["Circuit", "Key", "Device", "On the GPU", "In host memory", "In its file", "State"],
    now.keys,
    (key) => [
      key.circuit,
      key.key,
      key.device,
      ...[key.device_bytes, key.host_bytes, key.file_bytes].map(size),
      (key.in_use ? "in use" : `idle for ${duration(key.idle_seconds)}`) +
        (key.kept ? ", kept" : ""),
    ],
  );
  table("jobs", ["Job", "Circuit", "Partitions", "Age", "Request id"], now.jobs, (job) => [
    job.id,
    job.circuit,
    `${job.partitions.filter((/** @type {any} */ p) => p.state === "done").length} of ${job.partitions.length}`,
    duration(now.uptime - job.admitted),
    job.request_id,
  ]);
  waterfall(now);
}

async function refresh() {
  try {
    const reply = await fetch("snapshot", { signal: AbortSignal.timeout(5000) });
    draw(await reply.json());
  } catch {
    Object.assign(byId("phase"), { textContent: "unreachable", className: "" });
  }
  setTimeout(refresh, 1000);
}

refresh();
