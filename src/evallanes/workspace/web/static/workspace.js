// Keeps a page up to date by fetching it again. The server does all rendering.
"use strict";

async function fetchPage(url, options) {
  const response = await fetch(url, { signal: AbortSignal.timeout(10000), ...options });
  if (response.status >= 500) throw new Error(response.statusText);
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

// Updates only the nodes that differ, to preserve focus, scroll position and open dialogs.
function patchNode(current, updated) {
  if (current.isEqualNode(updated)) return;
  if (!(current instanceof Element) || current.nodeName !== updated.nodeName) return current.replaceWith(updated);
  for (const name of current.getAttributeNames()) if (!updated.hasAttribute(name)) current.removeAttribute(name);
  for (const { name, value } of updated.attributes) if (current.getAttribute(name) !== value) current.setAttribute(name, value);
  const currentChildren = [...current.childNodes], updatedChildren = [...updated.childNodes];
  // If the children no longer correspond, replace them: an open dialog must not end up on a different item.
  if (currentChildren.length !== updatedChildren.length) return current.replaceChildren(...updatedChildren);
  currentChildren.forEach((node, index) => (node.id === updatedChildren[index].id ? patchNode(node, updatedChildren[index]) : node.replaceWith(updatedChildren[index])));
}

function showUnreachable(isUnreachable) {
  const notice = document.getElementById("unreachable");
  if (!isUnreachable) return notice?.remove();
  if (notice) return;
  const textContent = "The workspace is not responding, so this page may be out of date. Evaluations continue without it.";
  const properties = { id: "unreachable", className: "notice warning", role: "alert", textContent };
  document.querySelector("main").append(Object.assign(document.createElement("p"), properties));
}

async function pollForUpdates(element) {
  while (element.dataset.live) {
    await new Promise((resolve) => setTimeout(resolve, element.dataset.live));
    if (document.hidden) continue;
    try {
      const updated = (await fetchPage(location.href)).getElementById(element.id);
      if (!updated) return location.reload(); // The session has ended.
      patchNode(element, updated);
      showUnreachable(false);
    } catch {
      showUnreachable(true);
    }
  }
}

// Renders the form again from its current values: after input, after Back, and as the worker's files change.
function keepFormCurrent(form) {
  let latestRequestId = 0, timer;
  function scheduleRefresh(delayMs) {
    clearTimeout(timer);
    timer = setTimeout(refreshForm, delayMs, ++latestRequestId);
  }
  async function refreshForm(requestId) {
    if (document.hidden) return scheduleRefresh(500);
    try {
      const page = await fetchPage(form.action, { method: "POST", body: new URLSearchParams(new FormData(form)) });
      if (requestId !== latestRequestId) return;
      const updated = page.getElementById(form.id);
      if (!updated) return location.assign(form.action);
      patchNode(form, updated);
      showUnreachable(false);
    } catch {
      showUnreachable(true);
    }
    if (requestId === latestRequestId) scheduleRefresh(2000);
  }
  form.addEventListener("input", () => {
    form.elements.start.disabled = true;
    scheduleRefresh(120);
  });
  addEventListener("pageshow", (event) => {
    if (event.persisted) form.elements.request_id.value = crypto.getRandomValues(new Uint32Array(4)).join("-");
    scheduleRefresh(0);
  });
  // A rejected submission becomes a GET in the history, so that Back and Reload do not resend it.
  if (form.dataset.preview) history.replaceState(null, "", form.dataset.preview);
}

// Keeps the first value of `input` in this history entry, so that Back and a second click create nothing new.
function persistValue(input) {
  if (history.state?.[input.name]) input.value = history.state[input.name];
  else history.replaceState({ ...history.state, [input.name]: input.value }, "");
}

document.querySelectorAll("[data-live]").forEach(pollForUpdates);
document.querySelectorAll("[data-preview]").forEach(keepFormCurrent);
document.querySelectorAll("[data-persistent]").forEach(persistValue);
