//! Variables in the config file and in the file of MCP servers.

use serde_json::json;

use crate::support::steps::{holds, lacks};
use crate::support::{Home, Server, finish, require};

const KEY: &str = "azure-0123456789";
const CONFIG: &str = r#"
provider = "lab"
model = "gpt-4o-mini"
api_keys.lab = "${LAB_BEARER}"
[providers.lab]
base_url = "${LAB_ADDRESS}/v1"
headers = { api-key = "${LAB_PASS}", x-team = "${TEAM:-fusion} $${HOME} a$b" }
[providers.unused]
base_url = "${UNSET}"
"#;

#[test]
fn a_providers_address_headers_and_key_take_variables_and_are_never_sent_as_written() {
    let model = Server::serve(|_| finish("done"));
    let home = Home::empty().config(CONFIG).env("LAB_ADDRESS", &model.url());
    let home = home.env("LAB_BEARER", "bearer-0123456789");
    let unset = "providers.lab.headers.api-key uses $LAB_PASS, which is not set";
    home.caravan(&["agent", "Go"]).exits(2).says(unset);
    assert!(model.received().is_empty());

    let home = home.env("LAB_PASS", KEY);
    home.caravan(&["agent", "Go"]).success();
    let headers = &model.requests()[0].headers;
    assert_eq!(
        ["api-key", "x-team", "authorization"].map(|name| headers[name].as_str()),
        [KEY, "fusion ${HOME} a$b", "Bearer bearer-0123456789"]
    );
    home.caravan(&["config", "set", "max_turns", "5"]).success();
    lacks(&home.read(home.state().join("config.toml")), KEY);
}

#[test]
fn a_servers_command_arguments_and_address_take_variables_and_an_unset_one_fails_it_alone() {
    let Some(_) = require("python3") else { return };
    let far = Server::serve(|_| crate::support::Response::json(404, &json!({})));
    let servers = json!({"mcpServers": {
        "near": {"command": "${PYTHON:-python3}", "args": ["${env:HERE}/mcp_server.py", "plain"]},
        "far": {"url": "${FAR}/mcp"},
        "lost": {"url": "${FAR}/lost", "headers": {"Authorization": "Bearer ${UNSET}"}},
    }});
    let home = Home::empty().file("servers.json", servers.to_string()).env("FAR", &far.url());
    let home = home.env("HERE", &format!("{}/tests/fixtures", env!("CARGO_MANIFEST_DIR")));
    let listed = home.env("CARAVAN_MCP_CONFIG", "servers.json").caravan(&["mcp", "list"]).stdout;
    holds(&listed, "10 tools");
    holds(&listed, "headers.Authorization uses $UNSET, which is not set");
    let paths: Vec<_> = far.received().into_iter().map(|request| request.path).collect();
    assert!(!paths.is_empty() && paths.iter().all(|path| path == "/mcp"), "{paths:?}");
}
