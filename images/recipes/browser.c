/* Chromium's headless shell has the whole web platform and none of the desktop around it. It starts
 * for a fraction of the full browser's work, leaves less memory to capture, and asks nothing of the
 * network by itself. */
#include "images/recipes/recipe.h"

static const char *const packages[] = {
    "chromium-headless-shell", "fontconfig",
    "fonts-dejavu-core",       "fonts-liberation",   /* stand in for Arial, Times and Courier */
    "fonts-noto-color-emoji",  "fonts-wqy-microhei", /* Chinese, Japanese and Korean */
    "libnss3-tools",           NULL,
};

static const char service[] =
    "[Unit]\n"
    "Description=Chromium, with its debugging port on 9222\n"
    "\n"
    "[Service]\n"
    "User=browser\n"
    "WorkingDirectory=~\n"
    "# Chromium aborts, with its profile unsaved, if it loses the bus, as it would at a shutdown.\n"
    "Environment=DBUS_SYSTEM_BUS_ADDRESS=disabled:\n"
    "EnvironmentFile=/etc/default/browser\n"
    "ExecStart=/usr/local/libexec/browser-start\n"
    "# The boot is not over, and so the VM is not ready, until this has ended.\n"
    "ExecStartPost=/usr/local/libexec/browser-await\n"
    "TimeoutStartSec=10min\n"
    "# Chromium saves its profile only if it is left to end its own processes.\n"
    "KillMode=mixed\n"
    "SuccessExitStatus=143\n"
    "# A page that runs out of memory ends alone.\n"
    "OOMPolicy=continue\n"
    "Restart=always\n"
    "\n"
    "[Install]\n"
    "WantedBy=multi-user.target\n";

static const char defaults[] =
    "# After a change: systemctl restart browser\n"
    "BROWSER_PROGRAM=/usr/lib/chromium/chromium-headless-shell\n"
    "# Without the last two there is WebGL, whose process then runs outside the sandbox.\n"
    "BROWSER_FLAGS=\"--window-size=1280,720 --disable-gpu --disable-software-rasterizer\"\n";

static const char start[] =
    "#!/bin/bash\n"
    "profile=$HOME/profile\n"
    "flags=(\n"
    "    --headless --remote-debugging-port=9222 --user-data-dir=\"$profile\"\n"
    "    --no-first-run --password-store=basic --mute-audio\n"
    "    --disable-background-networking --disable-component-update --disable-breakpad\n"
    "    # To a watchdog, a resume or a busy host looks like a hang.\n"
    "    --disable-hang-monitor --disable-gpu-watchdog --ipc-connection-timeout=600\n"
    "    # Chromium's own resolver drops its work when /etc/hosts changes, as it does in a fork.\n"
    "    --disable-features=AsyncDns\n"
    ")\n"
    "# After a power cut the full browser finds its lock, perhaps under another hostname.\n"
    "rm -f \"$profile\"/Singleton*\n"
    "set -f\n"
    "exec \"$BROWSER_PROGRAM\" \"${flags[@]}\" $BROWSER_FLAGS about:blank\n";

static const char await[] =
    "#!/bin/bash\n"
    "# This starts no program until the port is open, since each would slow Chromium's start.\n"
    "exec {silence}<> <(:)\n"
    "has_page() {\n"
    "    : 2>/dev/null </dev/tcp/127.0.0.1/9222 &&\n"
    "        [[ $(curl -qs --noproxy '*' 127.0.0.1:9222/json/list) = *'\"type\": \"page\"'* ]]\n"
    "}\n"
    "until has_page; do\n"
    "    kill -0 \"$MAINPID\" || exit 1\n"
    "    read -r -t 0.2 -u \"$silence\" || true\n"
    "done\n";

static const char trust[] =
    "#!/bin/sh\n"
    "# Chromium reads its user's NSS database, and not the system's certificates.\n"
    "exec setpriv --reuid=browser --regid=browser --clear-groups \\\n"
    "    certutil -d sql:/home/browser/.pki/nssdb -A -n tine -t C,, -a <\"$1\"\n";

static const RecipeFile files[] = {
    {"/etc/default/browser", defaults},          {"/etc/systemd/system/browser.service", service},
    {"/etc/tine/trust.d/browser", trust},        {"/usr/local/libexec/browser-await", await},
    {"/usr/local/libexec/browser-start", start}, {NULL, NULL},
};

const Recipe recipe_browser = {
    .name = "browser",
    .summary = "base, with headless Chromium running",
    .parent = &recipe_base,
    .disk_bytes = UINT64_C(8) << 30,
    .packages = packages,
    .files = files,
    .setup =
        "useradd --create-home --shell /bin/bash browser\n"
        "mkdir -p /home/browser/.pki/nssdb\n"
        "certutil -d sql:/home/browser/.pki/nssdb -N --empty-password\n"
        "chown -R browser: /home/browser\n"
        "# The disk keeps whole seconds, and a font cache holds its folder's time exactly.\n"
        "find /usr/share/fonts /usr/local/share/fonts -type d -exec touch -d @$(date +%s) {} +\n"
        "fc-cache --force --system-only\n"
        "systemctl enable browser.service\n",
};
