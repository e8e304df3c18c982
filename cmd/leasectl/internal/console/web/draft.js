// The text that the user is editing. It lasts through a reload, or a visit to another screen.

const storageKey = "draft";

// A draft is {text, base}. Its base is the version that it started from, as {version, time, text}.
export const savedDraft = () => JSON.parse(sessionStorage.getItem(storageKey));

export function saveDraft(text, base) {
  if (text === base.text) sessionStorage.removeItem(storageKey);
  else sessionStorage.setItem(storageKey, JSON.stringify({ text, base }));
}

// starter is the base while Redis has no rules.
export const starter = {
  version: 0,
  text: `# Every rule that matches a request applies to it.
rules:
  - name: per-client
    match: {path: /*}
    key: [ip]
    limit: 100/m
    shadow: true   # only count, and refuse nobody
`,
};
