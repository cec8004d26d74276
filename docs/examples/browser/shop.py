"""A small shop with a login, for a browser to visit: python3 shop.py PORT"""
import html
import http.server
import secrets
import sys
import urllib.parse

COLOURS = ("red", "green", "blue", "orange")

LOGIN = """<h1>Log in</h1>
<form method="post" action="/login">
  <input name="user" placeholder="User">
  <input name="password" placeholder="Password" type="password">
  <button>Log in</button>
</form>"""

COUNTER = """<h1>Hello, {user}</h1>
<form method="post" action="/order">
  <input name="note" placeholder="Note"> {buttons}
</form>"""


class Shop(http.server.ThreadingHTTPServer):
    def __init__(self, port: int) -> None:
        super().__init__(("127.0.0.1", port), Visit)
        self.users: dict[str, str] = {}  # by cookie
        self.orders: list[tuple[str, str, str]] = []


class Visit(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # so a fork inherits connections that are no longer there
    server: Shop

    def do_GET(self) -> None:
        user = self.server.users.get(self.headers.get("Cookie", ""))
        buttons = " ".join(f'<button name="colour" value="{c}">{c}</button>' for c in COLOURS)
        self.answer(COUNTER.format(user=html.escape(user), buttons=buttons) if user else LOGIN)

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        form = dict(urllib.parse.parse_qsl(body.decode()))
        user = self.server.users.get(self.headers.get("Cookie", ""))
        if self.path == "/login" and form.get("password") == "sesame":
            cookie = f"session={secrets.token_hex()}"
            self.server.users[cookie] = form.get("user", "")
            self.answer("", 303, ("Location", "/"), ("Set-Cookie", f"{cookie}; Max-Age=86400"))
        elif user and (colour := form.get("colour", "")) in COLOURS:
            self.server.orders.append((user, colour, form.get("note", "")))
            self.answer(f'<body style="background: {colour}"><h1>Ordered {colour}</h1>')
        else:
            self.answer(LOGIN, 403)

    def answer(self, page: str, status: int = 200, *headers: tuple[str, str]) -> None:
        body = f'<!doctype html><meta charset="utf-8"><title>Shop</title>{page}'.encode()
        self.send_response(status)
        for name, value in ("Content-Type", "text/html"), *headers:
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


if __name__ == "__main__":
    Shop(int(sys.argv[1])).serve_forever()
