// Asks before a change, and stays open with the cause if the change fails.

import { button, field, h, notice } from "./dom.js";

export const noteField = (value) => field("Why (optional)", h("input", { name: "note", value, maxlength: 500, autocomplete: "off" }));

// ask calls act with the values of the body's fields. Without act, it only shows the body.
export function ask({ title, body, label, dangerous, act }) {
  const failure = h("div", { role: "alert" });
  const submit = h("button", { id: "confirm", class: dangerous ? "danger" : "primary" }, label);
  const cancel = button(act ? "Cancel" : "Close", () => dialog.close());

  async function onsubmit(event) {
    event.preventDefault();
    const values = Object.fromEntries(new FormData(event.target));
    submit.disabled = true; // a grant that is sent twice is given twice
    try {
      await act(values);
      dialog.close();
    } catch (error) {
      const unsure = error.away || error.status === 0;
      failure.replaceChildren(notice("bad", error.message, unsure && h("p", {}, "The change may have been made all the same. Look before you try again.")));
      submit.disabled = false;
      (dialog.querySelector("input") ?? cancel).focus();
    }
  }

  const dialog = h("dialog", { "aria-labelledby": "question", onclose: () => dialog.remove() },
    h("form", { onsubmit }, h("h2", { id: "question" }, title), body, failure, h("div", { class: "buttons" }, act && submit, cancel)));
  document.body.append(dialog);
  dialog.showModal();
  dialog.querySelector("input")?.select();
}
