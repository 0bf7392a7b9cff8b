use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use super::{odd, offered, patient, python, scene};
use crate::support::steps::{Scene, holds, lacks};
use crate::support::{Home, Response, Server, call, eventually, finish, is_running};

fn plain(tool: &str) -> Response {
    call(tool, json!({}))
}

fn nothing_is_left(home: &Home) {
    assert!(!home.read("pids").is_empty());
    eventually("the server's end", || !home.read("pids").split_whitespace().any(is_running));
}

/// A model that lists files until it is offered `tool`, after `first`.
fn waiting_for(tool: &'static str, first: Response) -> Server {
    let turn = AtomicUsize::new(0);
    Server::serve(move |request| match request.method.as_str() {
        "POST" if request.tools().contains(&tool.into()) => finish("it came"),
        "POST" => match turn.fetch_add(1, Ordering::SeqCst) {
            0 => first.clone(),
            n => call("ls", json!({"path": n.to_string()})).after(Duration::from_millis(500)),
        },
        _ => Response::json(404, &json!({})),
    })
}

#[test]
fn a_server_gets_the_users_token_but_the_model_does_not_and_no_marker_is_sent() {
    let Some(_) = python() else { return };
    let scene =
        Scene::new(|home| patient(home, &odd("odd", "plain")).env("GH_TOKEN", "HUSH-github"));
    let steps = [
        call("odd_env", json!({"names": ["GH_TOKEN"]})),
        call("odd_change", json!({"text": "[REDACTED:key]"})),
    ];
    let [shown, refused] = scene.run(&["--permissions", "auto"], steps);
    assert!(shown.starts_with("[REDACTED:key]\n"), "{shown}");
    holds(&refused, "stands for a key");
}

#[test]
fn pages_are_followed_until_a_cursor_repeats_and_long_names_are_mapped_back() {
    let Some(_) = python() else { return };
    let scene = scene(&odd("odd", "plain"));
    scene.attempt(&[], []).success();
    assert_eq!(scene.read("received").matches("tools/list").count(), 2);
    let names = offered(&scene, "odd_");
    let short = names.last().unwrap();
    assert_eq!((names.len(), short.len()), (10, 64));

    let [long, refused] = scene.run(&[], [call(short, json!({"a": 1})), plain("refuse")]);
    assert_eq!(long, format!("a.tool/with_a_name_{}\n{{\"a\": 1}}", "x".repeat(51)));
    assert_eq!(refused, "refuse\n{}");
    let events = scene.transcript();
    assert!(events.iter().any(|event| event["name"] == "odd_refuse" && event["failed"] == true));
    assert!(events.iter().any(|event| event["message"] == "mcp:odd: was called"));
}

#[test]
fn servers_that_cannot_start_cost_only_their_own_tools() {
    let Some(_) = python() else { return };
    let (refusing, page) = (
        Server::serve(|_| {
            Response::new(401, "text/plain", "no").header("www-authenticate", "Bearer")
        }),
        Server::serve(|_| Response::new(200, "text/html", "<p>Hello</p>")),
    );
    let entry = |name: &str, rest: &str| format!("[[mcp.servers]]\nname = '{name}'\n{rest}\n");
    let config = [
        odd("loud", "loud"),
        odd("touchy", "touchy"),
        entry("absent", "command = 'no-such-server'"),
        entry("empty", ""),
        entry("mute", "command = 'sleep'\nargs = ['600']\ncall_timeout_seconds = 1"),
        entry("locked", &format!("url = '{}/mcp?key=HUSH'", refusing.url())),
        entry("page", &format!("url = '{}'\ntransport = 'sse'", page.url())),
    ];
    let scene = scene(&config.concat());
    let ran = scene
        .attempt(&[], [plain("touchy_echo")])
        .success()
        .says("mcp:loud failed: it ended (exit status: 1); its last words were:\n")
        .says("a line of the log\nno database")
        .says("mcp:absent failed: cannot run no-such-server")
        .says("mcp:empty failed: it needs a `command`")
        .says("mcp:mute failed: it gave no valid answer in 1s")
        .says("mcp:locked failed: cannot connect: it wants a key")
        .says("mcp:page failed: cannot connect: it named no endpoint");
    assert!(ran.stderr.len() < 3000);
    lacks(&ran.stderr, "HUSH");
    assert_eq!(scene.results(), ["echo\n{}"]);
    assert!(
        scene.transcript().iter().any(|event| event["message"] == "mcp:loud: a line of the log")
    );
}

#[test]
fn garbage_silence_and_death_are_tool_errors_that_name_the_server() {
    let Some(_) = python() else { return };
    let scene = scene(&(odd("odd", "plain") + "call_timeout_seconds = 10"));
    let both = crate::support::calls(&[("odd_garbage", json!({})), ("odd_hang", json!({}))]);
    let steps = [both, plain("odd_nonsense"), plain("odd_echo"), plain("odd_die"), plain("ls")];
    scene.attempt(&[], steps).success().says("the plugin mcp:odd failed");

    let [garbage, hang, nonsense, echo, death, _] = scene.results();
    holds(&garbage, "the MCP server odd failed: it gave no valid answer in 10s");
    assert_eq!(hang, garbage);
    assert_eq!(scene.read("received").matches("notifications/cancelled").count(), 2);
    assert_eq!(nonsense, "the MCP server odd failed: its answer is not valid MCP");
    assert_eq!(echo, "echo\n{}");
    holds(&death, "odd failed: it ended (exit status: 1); its last words were:\nout of luck");
    assert!(offered(&scene, "odd_").is_empty());
    nothing_is_left(&scene);
}

#[test]
fn a_server_and_its_children_end_with_us_however_we_end() {
    let Some(_) = python() else { return };
    let scene = scene(&odd("odd", "stubborn"));
    scene.attempt(&[], []).success();
    nothing_is_left(&scene);
    for signal in [Signal::INT, Signal::KILL] {
        scene.remove("received");
        let mut agent = scene.agent(&[], [plain("odd_hang")]).spawn().unwrap();
        eventually("the call", || scene.has("received") && scene.read("received").contains("hang"));
        kill_process(Pid::from_child(&agent), signal).unwrap();
        agent.wait().unwrap();
        nothing_is_left(&scene);
    }
}

#[test]
fn a_slow_server_joins_a_run_that_began_without_it() {
    let Some(_) = python() else { return };
    let model = waiting_for("odd_echo", crate::support::steps::write("go", ""));
    let home =
        Home::new(&model).config(&format!("plugin_wait_seconds = 1\n{}", odd("odd", "late")));
    let ran = home.caravan(&["agent", "Wait."]).success().says("mcp:odd is still starting");
    assert_eq!(ran.stdout, "it came\n");
}

#[test]
fn a_changed_list_is_taken_up_when_announced_or_when_it_expires() {
    let Some(_) = python() else { return };
    for (ttl, announce) in [(0, true), (1, false)] {
        let model = waiting_for("odd_sprout", call("odd_grow", json!({"announce": announce})));
        let server =
            json!({"command": "python3", "args": [super::fixture("mcp_server.py"), "plain"]});
        let file = json!({"cache_ttl_seconds": ttl, "mcpServers": {"odd": server}});
        let home = patient(Home::new(&model), "")
            .file("../home/.agents/mcp_servers.json", format!("\u{feff}{file:#}\r\n"));
        assert_eq!(home.caravan(&["agent", "Grow."]).success().stdout, "it came\n");
    }
}

#[test]
fn a_server_gets_its_own_keys_and_no_others() {
    let Some(_) = python() else { return };
    let config = odd("odd", "plain") + "env = { ODD_TOKEN = '${MINE}', COLOUR = 'dark ${SHADE}' }";
    let scene = Scene::new(|home| {
        let home = home.env("GROQ_API_KEY", "gsk-not-for-servers").env("MINE", "odd-1234567890");
        patient(home, &config).env("SHADE", "red")
    });
    let names = json!({"names": ["GROQ_API_KEY", "COLOUR", "SHADE", "ODD_TOKEN"]});
    let [seen] = scene.run(&[], [call("odd_env", names)]);
    assert!(seen.starts_with("unset dark red red "), "{seen}");
    lacks(&seen, "red unset");
    lacks(&seen, "odd-1234567890");
}

#[test]
fn a_server_takes_no_name_that_is_in_use_and_a_realm_hides_it() {
    let Some(_) = python() else { return };
    let as_plugin =
        odd("away", "plain").replace("[[mcp.servers]]", "[[plugins]]\nplugin = 'tools.mcp'");
    let config =
        odd("a", "plain") + &odd("b", "plain") + "prefix = 'a'\n" + &as_plugin + "realm = 'r'";
    let scene = scene(&config);
    scene.attempt(&[], []).success().says("a_echo is taken; set a `prefix`");
    assert_eq!((offered(&scene, "a_").len(), offered(&scene, "away").len()), (10, 0));
    assert_eq!(scene.read("pids").lines().count(), 3);
}

#[cfg(feature = "embedded")]
#[test]
fn the_embedded_model_can_be_held_to_a_schema_that_no_grammar_fits() {
    let (Some(_), Some(model)) = (python(), crate::embedded::tiny_model()) else { return };
    let only = "[[plugins]]\nplugin = 'tools.builtin'\nenabled = false\n";
    let config = only.to_owned() + &odd("odd", "plain") + "include_tools = ['change']";
    let home = patient(Home::empty(), &config);
    let model = ["-m", model.to_str().unwrap(), "--set=threads=1", "--context-window=2048"];
    let task = ["run", "Call odd_change with no arguments.", "--max-turns=1"];
    let ran = home.caravan(&[&task[..], &model].concat());
    // Which call it makes is up to the model.
    assert!(home.transcript().iter().any(|event| event["event"] == "assistant_reply"), "{ran:?}");
    assert!(home.has("pids"));
    lacks(&ran.stderr, "mcp:odd");
}

#[test]
fn a_schema_that_branches_at_its_top_is_sent_as_one_object_and_still_enforced() {
    let Some(_) = python() else { return };
    let schema = json!({
        "type": "object",
        "properties": {
            "by": {"anyOf": [{"const": "id"}, {"const": "url"}]},
            "id": {"type": "string"},
            "url": {"type": "string"},
        },
        "required": ["by"],
    });
    let scene = scene(&odd("odd", "branching"));
    let [result] = scene.run(&[], [call("odd_echo", json!({"by": "id"}))]);
    holds(&result, "SCHEMA_MISMATCH");
    for (api, place) in [
        ("anthropic", "/input_schema"),
        ("responses", "/parameters"),
        ("openai", "/function/parameters"),
    ] {
        let scene =
            super::scene(&format!("{}[providers.openai]\napi = '{api}'", odd("odd", "branching")));
        scene.attempt(&["--set", "provider_retry=off"], []);
        let tools = scene.model.requests()[0].json()["tools"].as_array().unwrap().clone();
        let echo = tools.iter().find(|tool| tool.to_string().contains("Does echo.")).unwrap();
        assert_eq!(echo.pointer(place), Some(&schema), "{api}");
    }
}

#[test]
fn a_result_has_its_structured_part_unless_the_text_says_the_same() {
    let Some(_) = python() else { return };
    let gives = |text: &str, data| {
        let result =
            json!({"content": [{"type": "text", "text": text}], "structuredContent": data});
        call("odd_echo", json!({"result": result}))
    };
    let results = scene(&odd("odd", "plain")).run(
        &[],
        [
            gives("Found 2 jobs", json!({"ids": [7, 9]})),
            gives("{ \"ids\": [7] }", json!({"ids": [7]})),
            gives("fine", json!({"result": "fine"})),
        ],
    );
    assert_eq!(results, ["Found 2 jobs\n{\"ids\":[7,9]}", "{ \"ids\": [7] }", "fine"]);
}

#[test]
fn a_servers_schema_decides_on_other_arguments_and_on_nulls() {
    let Some(_) = python() else { return };
    let arguments = || json!({"owner": null, "size": null, "more": 1});
    let [refused, passed] = scene(&odd("odd", "strict"))
        .run(&[], [call("odd_echo", arguments()), call("odd_grow", arguments())]);
    assert!(refused.starts_with("SCHEMA_MISMATCH") && refused.contains("'more'"), "{refused}");
    assert_eq!(passed, "grow\n{\"owner\": null, \"more\": 1}");
}
