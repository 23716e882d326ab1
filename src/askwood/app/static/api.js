// Requests to the server. All URLs are relative, so they carry the page's token.

import { trackRequest } from "./activity.js";
import { announceChange } from "./tabs.js";

export class ApiError extends Error {
  constructor({ error }) {
    super(error);
  }
}

/** GET `url`, or POST a `body`: a File as it is, and anything else as JSON. Throws `ApiError`. */
export async function requestJson(url, body) {
  const isFile = body instanceof Blob;
  const options = body && {
    method: "POST",
    headers: { "content-type": isFile ? "application/octet-stream" : "application/json" },
    body: isFile ? body : JSON.stringify(body),
  };
  let response, content;
  try {
    response = await trackRequest(fetch(url, options));
    content = await response.json();
  } catch {
    throw new ApiError({ error: "askwood is not running. Start it again with “askwood app”: your work is saved." });
  }
  if (!response.ok) throw new ApiError(content);
  return content;
}

/** Send a file, unless it is over the server's limit. */
export async function uploadFile(url, file) {
  const { max_upload_bytes: limit } = await requestJson("api/projects");
  if (file.size > limit) {
    throw new ApiError({
      error: `${file.name} is over the limit of ${limit / 1e6} MB. The askwood command takes larger files.`,
    });
  }
  return requestJson(`${url}?${new URLSearchParams({ name: file.name })}`, file);
}

/** Return the API of one project. A `path` is "SCREEN/ACTION". Posts are sent in order. */
export function createProjectApi(projectId) {
  const getUrl = (path, query) =>
    `api/projects/${projectId}/${path}${query ? `?${new URLSearchParams(query)}` : ""}`;
  return {
    getUrl,
    get: (path, query) => lastPost.then(() => requestJson(getUrl(path, query))),
    post(path, body = {}) {
      const response = lastPost.then(() => requestJson(getUrl(path), body));
      lastPost = response.then(() => announceChange(projectId), () => {});
      return response;
    },
  };
}

let lastPost = Promise.resolve();
