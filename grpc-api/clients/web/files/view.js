// Shows what the socket sends: see session.h. All of it comes from a guest, so text is only ever
// set as text, and a picture is only ever decoded.
import { passKeyboard, passMouse } from "./input.js";

const RECONNECT_MS = 2000;

const [address, pages, notice, screen, keyboard, dialog, question, reply, decline] = [
  "address", "pages", "notice", "screen", "keyboard", "dialog", "question", "reply", "decline",
].map(id => document.getElementById(id));

let socket;
let shown; // the page, if there is one
let frame = { width: 0, height: 0 }; // the size of the picture that comes next
let painting = Promise.resolve();

// The server refuses half a surrogate pair, which pasted text may hold.
function wellFormed(key, value) {
  return typeof value === "string" ? value.replace(/\p{Surrogate}/gu, "\ufffd") : value;
}

function send(request) {
  if (socket.readyState === WebSocket.OPEN) socket.send(JSON.stringify(request, wellFormed));
}

function showPages(list) {
  const before = shown;
  shown = list.pages.find(page => page.id === list.shown);
  pages.replaceChildren(...list.pages.map(page =>
    new Option(page.title || page.url, page.id, false, page === shown)));
  if (document.activeElement !== address) address.value = shown?.url ?? "";
  if (shown?.id !== before?.id) dialog.close();
  document.title = `${shown?.title ?? ""} – Tine`;
  notice.textContent = shown ? "" : "The browser has no page open.";
}

async function paint(jpeg, { width, height }) {
  const picture = await createImageBitmap(jpeg);
  if (screen.width !== width || screen.height !== height) Object.assign(screen, { width, height });
  screen.getContext("2d").drawImage(picture, 0, 0, width, height);
  picture.close();
}

function ask({ type, message, default_text }) {
  question.textContent = type === "beforeunload" ? "Leave this page?" : message;
  reply.value = default_text;
  reply.hidden = type !== "prompt";
  decline.hidden = type === "alert";
  if (!dialog.open) dialog.showModal();
}

function answer(event, accept) {
  event.preventDefault();
  send({ answer: { accept, text: reply.value } });
  dialog.close();
  keyboard.focus();
}

function receive({ data, target }) {
  if (data instanceof Blob) {
    const size = frame;
    painting = painting.then(() => paint(data, size)).catch(console.warn)
      .then(() => target.send("shown"));
    return;
  }
  const event = JSON.parse(data);
  if (event.pages) showPages(event.pages);
  if (event.frame) frame = event.frame;
  if (event.dialog) ask(event.dialog);
  if (event.error) {
    retry(event.error);
    target.onclose = null;
    target.close();
  }
}

// So the view comes back by itself after a resume or a rollback.
function retry(reason) {
  notice.textContent = reason;
  dialog.close();
  setTimeout(connect, RECONNECT_MS);
}

function connect() {
  socket = new WebSocket(`ws://${location.host}${location.pathname}socket`);
  socket.onmessage = receive;
  socket.onclose = () => retry("The connection to tine view was lost.");
}

address.onkeydown = event => {
  if (event.key !== "Enter") return;
  event.preventDefault();
  const typed = address.value.trim();
  const hasScheme = /^([a-z][a-z0-9+.-]*:\/\/|(about|data):)/i.test(typed);
  send({ navigate: hasScheme ? typed : `https://${typed}` });
  keyboard.focus();
};
address.onblur = () => { address.value = shown?.url ?? ""; };
pages.onchange = () => {
  send({ page: pages.value });
  keyboard.focus();
};
for (const button of document.querySelectorAll("[data-go]")) {
  button.onclick = () => {
    send({ go: Number(button.dataset.go) });
    keyboard.focus();
  };
}
dialog.onsubmit = event => answer(event, true);
dialog.oncancel = decline.onclick = event => answer(event, false);

connect();
passMouse(screen, keyboard, send);
passKeyboard(keyboard, send);
