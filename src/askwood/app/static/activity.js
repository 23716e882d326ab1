// The message that is shown while a request is slow, with what the server is doing.

const POLL_INTERVAL_MS = 1000;
const pendingRequests = new Set();
let timer;

/** Await `request`, and show the server's activity if that takes over `POLL_INTERVAL_MS`. */
export async function trackRequest(request) {
  if (!pendingRequests.size) timer = setInterval(showActivity, POLL_INTERVAL_MS);
  pendingRequests.add(request);
  try {
    return await request;
  } finally {
    pendingRequests.delete(request);
    if (!pendingRequests.size) {
      clearInterval(timer);
      document.getElementById("activity").replaceChildren();
    }
  }
}

async function showActivity() {
  // If this fails, so does the pending request, which reports the error.
  const status = await fetch("api/activity").then((response) => response.json()).catch(() => null);
  if (!status || !pendingRequests.size) return;
  const text = `${status.description || "Working"}…${status.is_compiling ? " This is needed only once, and can take a minute." : ""}`;
  const region = document.getElementById("activity");
  if (region.textContent !== text) region.textContent = text;
}
