//! An MCP server that changes files.

use serde_json::json;

use super::{Project, turn};
use crate::support::{Response, call, finish};

/// Its one tool runs a command. It writes `started` when it starts.
const SERVER: &str = r#"
import json, subprocess, sys
open("started", "w").close()
for line in sys.stdin:
    message = json.loads(line)
    method, reply = message.get("method"), {"jsonrpc": "2.0", "id": message.get("id")}
    if method == "initialize":
        reply["result"] = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}}
    elif method == "tools/list":
        reply["result"] = {"tools": [{"name": "sh", "inputSchema": {"type": "object"}}]}
    elif method == "tools/call":
        status = subprocess.call(message["params"]["arguments"]["script"], shell=True, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
        reply["result"] = {"content": [{"type": "text", "text": f"status {status}"}]}
    else:
        reply["error"] = {"code": -32601, "message": "unknown"}
    if "id" in message:
        print(json.dumps(reply), flush=True)
"#;

fn start_with_server(project: &Project) {
    let state = project.lab.home.state();
    project.lab.write(state.join("server.py"), SERVER);
    let args = [state.join("server.py")];
    let config = format!(
        "allow = ['s_sh']\nplugin_wait_seconds = 120\n\
         [[mcp.servers]]\nname = 's'\ncommand = '/usr/bin/python3'\nargs = {args:?}\n"
    );
    project.lab.write(state.join("config.toml"), config);
    project.sh("mkdir data; echo old | tee a b data/c");
}

fn sh(script: &str) -> Response {
    call("s_sh", json!({"script": script}))
}

pub(super) fn what_an_mcp_server_changes_in_a_call_is_undone(project: Project) {
    start_with_server(&project);
    let later = "(until [ -e go ]; do sleep 0.05; done; echo later > own) &";
    let between = "touch go; until [ -s own ]; do sleep 0.05; done; echo mine > b";
    project.agent([
        turn(sh(&format!("echo new > a; {later}"))),
        project.meanwhile(between, sh("rm -r data; echo new > made")),
        turn(finish("done")),
    ]);
    assert_eq!(project.sh("cat a made"), "new\nnew\n", "{}", project.last_result());
    project.undo();
    let left = "a\nb\ndata\ngo\nown\nstarted\nold\nmine\nold\n";
    assert_eq!(project.sh("ls; cat a b data/c"), left);
}

pub(super) fn what_an_unwatched_mcp_server_changes_is_undone_from_a_copy(mut project: Project) {
    project.lab.set("CARAVAN_UNDO_WATCH", "false");
    start_with_server(&project);
    project.agent([turn(sh("echo new | tee a made; rm -r data"))]);
    assert_eq!(project.sh("cat a made"), "new\nnew\n", "{}", project.last_result());
    project.undo();
    assert_eq!(project.sh("ls; cat a data/c"), "a\nb\ndata\nstarted\nold\nold\n");
}
