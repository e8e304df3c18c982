// Calls to the console's server.

// about is how the console was started.
export const about = {};

export async function loadAbout() {
  Object.assign(about, await (await fetch("api/about")).json());
}

// call throws an Error with the answer's status, which is 0 if there was none.
export async function call(name, request = {}) {
  let response;
  try {
    response = await fetch(`api/${name}`, {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify(request),
    });
  } catch {
    throw Object.assign(new Error("The console's server does not answer."), { status: 0 });
  }
  if (response.ok) return response.json();

  const isJSON = response.headers.get("Content-Type") === "application/json";
  const failure = isJSON ? await response.json() : { error: await response.text() };
  throw Object.assign(new Error(failure.error), { status: response.status, away: failure.away });
}
