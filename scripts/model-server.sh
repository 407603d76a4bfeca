# shellcheck shell=bash disable=SC2154
# Serves `model` on loopback at `port` until the script exits or calls `stop_server`. Source it with `root` set.
server="${MODEL_VENV:-$root/.tools/model}"
model=HuggingFaceTB/SmolLM2-135M-Instruct

if [ ! -x "$server/bin/transformers" ]; then
    python3 -m venv "$server"
    "$server/bin/pip" install --quiet torch==2.13.0 'transformers[serving]' pillow requests
fi
port="$(python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')"
"$server/bin/transformers" serve "$model" --host 127.0.0.1 --port "$port" --dtype float32 >server.log 2>&1 &
pid=$!
stop_server() {
    trap - EXIT
    kill "$pid"
    wait "$pid" || true
}
trap stop_server EXIT
until (: <"/dev/tcp/127.0.0.1/$port") 2>/dev/null; do
    kill -0 "$pid" || { cat server.log >&2; exit 1; }
    sleep 1
done
