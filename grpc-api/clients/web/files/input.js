// Turns this page's events into ViewRequests.

const MOVE_INTERVAL_MS = 40;
// So that each fits in a message, however it is escaped.
const TEXT_PIECE = /[^]{1,100000}/gu;
// By WheelEvent.deltaMode: a pixel, a line and a page.
const WHEEL_PIXELS = [1, 40, 800];

// The guest is Linux, where Control does what Command does on a Mac.
const isMac = navigator.platform.startsWith("Mac");

function modifiers(event) {
  return {
    alt: event.altKey,
    control: event.ctrlKey || (isMac && event.metaKey),
    meta: event.metaKey && !isMac,
    shift: event.shiftKey,
  };
}

export function passMouse(screen, keyboard, send) {
  let lastMove = null; // not yet sent
  let isDragging = false;

  function pass(action, event, more) {
    const box = screen.getBoundingClientRect();
    lastMove = null;
    if (box.width === 0) return;
    send({
      mouse: {
        action: `MOUSE_ACTION_${action}`,
        x: Math.round((event.clientX - box.left) * screen.width / box.width),
        y: Math.round((event.clientY - box.top) * screen.height / box.height),
        buttons: event.buttons,
        modifiers: modifiers(event),
        ...more,
      },
    });
  }

  function passButton(action, event) {
    event.preventDefault();
    if (lastMove) pass("MOVE", lastMove);
    isDragging = event.buttons !== 0;
    pass(action, event, { button: event.button, click_count: event.detail });
  }

  screen.addEventListener("mousedown", event => {
    keyboard.focus();
    passButton("PRESS", event);
  });
  // A drag goes on past the picture's edge.
  addEventListener("mouseup", event => {
    if (isDragging) passButton("RELEASE", event);
  });
  addEventListener("mousemove", event => {
    if (!isDragging && event.target !== screen) return;
    if (!lastMove) setTimeout(() => lastMove && pass("MOVE", lastMove), MOVE_INTERVAL_MS);
    lastMove = event;
  });
  screen.addEventListener("wheel", event => {
    event.preventDefault();
    const unit = WHEEL_PIXELS[event.deltaMode];
    pass("WHEEL", event,
      { delta_x: Math.round(event.deltaX * unit), delta_y: Math.round(event.deltaY * unit) });
  }, { passive: false });
  screen.addEventListener("contextmenu", event => event.preventDefault());
}

function isPaste(event) {
  return (modifiers(event).control && !event.altKey && event.key.toLowerCase() === "v") ||
    (event.shiftKey && event.key === "Insert");
}

// AltGr, and Option on a Mac, choose a character. Other modifiers make a shortcut.
function typedBy(event) {
  const choosesCharacter = event.getModifierState("AltGraph") || (isMac && event.altKey);
  if (event.metaKey || ((event.ctrlKey || event.altKey) && !choosesCharacter)) return "";
  if (event.key === "Enter") return "\r";
  return [...event.key].length === 1 ? event.key : "";
}

export function passKeyboard(keyboard, send) {
  function passKey(event) {
    // These come back as text, below.
    if (event.isComposing || ["Dead", "Process", "Unidentified"].includes(event.key) ||
        isPaste(event)) return;
    event.preventDefault();
    const text = typedBy(event);
    send({
      key: {
        released: event.type === "keyup",
        key: event.key,
        code: event.code,
        key_code: event.keyCode,
        text,
        modifiers: text ? { shift: event.shiftKey } : modifiers(event),
      },
    });
  }

  function passText(event) {
    if (event.isComposing) return;
    for (const text of keyboard.value.match(TEXT_PIECE) ?? []) send({ text });
    keyboard.value = "";
  }

  keyboard.addEventListener("keydown", passKey);
  keyboard.addEventListener("keyup", passKey);
  keyboard.addEventListener("input", passText);
  keyboard.addEventListener("compositionend", passText);
}
