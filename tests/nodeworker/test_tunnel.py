"""The Node.js worker's tunnel, against an echo server that stands in for the gateway."""

from support.node import add_node

from evallanes.nodeworker.command import RUNTIME_DIRECTORY

HALF_CLOSING_CLIENT = """
    import { once } from "node:events";
    import net from "node:net";
    const { connectThroughGateway } = await import(process.argv[2]);

    const gateway = net.createServer({ allowHalfOpen: true }, (client) =>
      client.once("data", () => client.write("HTTP/1.1 200 OK\\r\\n\\r\\n", () => client.pipe(client))),
    );
    await once(gateway.listen(0, "127.0.0.1"), "listening");
    const socket = Object.assign(new net.Socket(), { connecting: true });
    connectThroughGateway(socket, {}, { gatewayPort: gateway.address().port, token: "token", authority: "a.test:7" });
    console.log((await socket.end("PING").toArray()).join(""));
    process.exit();
    """


def test_socket_that_is_ended_before_it_connects_sends_its_data_and_eof(project):
    add_node(project)
    script = project.write("client.mjs", HALF_CLOSING_CLIENT)
    result = project.run_cli("node", script, RUNTIME_DIRECTORY / "tunnel.mjs", program="/usr/bin/env")
    assert result.output == "PING\n"
