"""The test server. It prints its port, and approves each request with a new code."""
import http.server
import secrets


class Bank(http.server.BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"approval {secrets.token_hex(4)}".encode())


server = http.server.HTTPServer(("127.0.0.1", 0), Bank)
print(server.server_port, flush=True)
server.serve_forever()
