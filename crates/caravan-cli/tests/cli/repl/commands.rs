//! The commands that steer and keep the conversation.

use serde_json::{Value, json};

use super::{Chat, ESC};
use crate::support::steps::bash;
use crate::support::{finish, say};

#[test]
fn the_help_and_the_manual_list_the_same_commands() {
    let mut chat = Chat::new([]);
    let screen = chat.enter("/?").shows("Ctrl+R").pty.screen();
    let listed = screen.lines().filter_map(|row| row.strip_prefix("  /")?.split(' ').next());
    let manual = include_str!("../../../../../docs/repl.md");
    let documented =
        manual.lines().filter_map(|row| row.strip_prefix("| `/")?.split([' ', '`']).next());
    assert_eq!(listed.collect::<Vec<_>>(), documented.collect::<Vec<_>>());
    assert!(screen.contains("/quit") && screen.contains("also /exit, /q"));
}

#[test]
fn a_mistake_gets_a_hint_and_the_line_back_and_never_reaches_the_model() {
    let mut chat = Chat::new([say("a path")]);
    for (line, hint) in [
        ("/modle x", "there is no /modle; did you mean /model?"),
        ("/xyzzy", "/help lists the commands"),
        ("/top", "could be /top_p or /top_k"),
        ("/agent", "usage: /agent TASK"),
        ("/nudge", "usage: /nudge TEXT"),
        ("/clear all", "usage: /clear\n"),
        ("/temp 3", "temperature takes a number from 0 to 2"),
        ("/top_k 1.5", "top_k takes"),
        ("/memory -1", "memory takes"),
        ("/stop \"open", "a quote is not closed"),
        ("/permissions root", "permissions takes"),
        ("/sandbox jail", "sandbox_type takes"),
        ("/thinking on lots", "thinking_budget takes"),
        ("/provider olama", "did you mean `ollama`?"),
        ("/provider ollama nowhere", "base_url takes"),
        ("/config set max_turn 3", "did you mean max_turns?"),
        ("/diff --bogus", "usage: /diff"),
        ("/sessions resume nope", "no session"),
        ("/resume none.json", "none.json:"),
        ("/export /no/such/dir/x", "cannot write /no/such/dir/x"),
        ("/plugins enable nope", "no plugin with the id nope"),
        ("/rewind", "no turn to go back to"),
        ("/lisp (+ 1", "unclosed list"),
        ("!", "give a command"),
    ] {
        chat.enter(line).shows(hint).edits(&format!("❯ {line}"));
    }
    assert!(chat.model.requests().is_empty() && chat.config().is_empty());
    assert_eq!(chat.enter("/etc/hosts is what?").heard(), ["/etc/hosts is what?"]);
}

#[test]
fn agent_runs_until_finish_and_nudge_goes_with_the_next_request_only() {
    let mut chat = Chat::new([say("thinking aloud"), finish("all good"), say("chat")]);
    chat.enter("/nudge be brief")
        .enter("/agent tidy up")
        .shows("thinking aloud\n\n✔ Task finished: all good");
    assert_eq!(chat.heard()[..3], ["tidy up", "be brief", "thinking aloud"]);
    assert_eq!(chat.enter("and?").heard().iter().filter(|text| *text == "be brief").count(), 1);
}

#[test]
fn sampling_options_and_the_system_prompt_are_sent_only_while_set() {
    let mut chat = Chat::new([say("one"), say("two")]);
    let set = [
        "/temp 0.25",
        "/top_p 0.5",
        "/top_k 7",
        "/max_tokens 99",
        "/seed 4",
        r#"/stop END "a b" ### \n\n"#,
        "/system Speak Latin.",
    ];
    set.iter().for_each(|line| _ = chat.enter(line));
    let request = chat
        .enter("/status")
        .shows("temperature 0.25, top_p 0.5, top_k 7, max_tokens 99")
        .enter("hi")
        .request();
    let sent = |request: &Value| {
        json!(["temperature", "top_p", "seed", "stop"].map(|name| &request[name]))
    };
    assert_eq!(sent(&request), json!([0.25, 0.5, 4, ["END", "a b", "###", "\n\n"]]));
    assert!(
        request.to_string().contains("tokens\":99") && request.to_string().contains("Speak Latin.")
    );

    ["/temp off", "/top_p off", "/seed off", "/stop", "/system", "hi"]
        .iter()
        .for_each(|line| _ = chat.enter(line));
    assert_eq!(sent(&chat.request()), json!([null, null, null, null]));
    assert!(!chat.request().to_string().contains("Latin") && chat.config().is_empty());
}

#[test]
fn compact_shrinks_the_history_and_memory_does_so_by_count() {
    let long = "fact ".repeat(300);
    let script = [
        say(&long),
        say("b"),
        say("c"),
        say("the gist of what was said in all of the turns before this one"),
        say("d"),
        say("gist again, of what was said in all of the turns before this one"),
        say("e"),
    ];
    let mut chat = Chat::new(script);
    chat.enter("/summarize").shows("Skipped compaction").enter("one").enter("two").enter("three");
    chat.enter("/summarise keep names").shows("Compacted the history from about").lacks("the gist");
    assert!(chat.request().to_string().contains("keep names"));
    let heard = chat.enter("four").heard().concat();
    assert!(heard.contains("the gist") && !heard.contains(&long));
    chat.enter("/memory 4").shows("memory = 4 messages").enter("five").shows("\ne\n");
    assert!(chat.heard().concat().contains("gist again"));
}

#[test]
fn sessions_can_be_cleared_listed_switched_and_continued() {
    let mut chat =
        Chat::new([bash("echo ran"), say("Paris"), say("fresh"), say("back"), say("later")]);
    chat.enter("/history").shows("no messages yet").enter("/resume").shows("no other session");
    chat.enter("capital?").enter("/history").shows("[user]\ncapital?").shows("[result]\nran");
    assert_eq!(
        chat.enter("/new").shows("New session").enter("hello").shows("· 1 turn\n").heard(),
        ["hello"]
    );
    let first = chat.home.caravan(&["sessions", "list", "--json"]).json()["sessions"][1]["id"]
        .as_str()
        .unwrap()
        .to_owned();
    chat.enter("/sessions")
        .shows(&format!("{first}  completed"))
        .send("/sessions r\t\t\t")
        .edits(&format!("❯ /sessions resume {first}"));
    let heard = chat.enter("").shows("It left off at:\n❯ capital?\nParis").enter("again").heard();
    assert!(heard[3] == "Paris" && heard[4].contains("The shell is new"), "{heard:?}");
    chat.enter("/resume").shows("❯ hello\nfresh\n\ngpt").enter("/clear");
    chat.restart(&["--session", &first])
        .shows("❯ again\nback")
        .enter("more")
        .send("\x04")
        .shows(&format!("To go on: caravan --session {first}"));
    assert_eq!(chat.heard()[0], "capital?");
}

#[test]
fn an_export_can_be_resumed_with_its_options() {
    let mut chat = Chat::new([say("noted"), say("still here")]);
    chat.enter("/temp 0.5")
        .enter("remember 42")
        .enter("/export")
        .shows("\"content\": \"remember 42\"");
    chat.enter("/export \"my chat.json\"")
        .shows("Wrote 2 messages")
        .restart(&[])
        .enter("/resume my chat.json")
        .enter("and?");
    assert_eq!(
        (&chat.heard()[..2], &chat.request()["temperature"]),
        (&["remember 42", "noted"].map(String::from)[..], &json!(0.5))
    );
}

#[test]
fn tools_and_plugins_are_listed_and_a_plugin_can_be_switched_off() {
    let mut chat = Chat::new([say("none"), say("some")]);
    chat.enter("/lisp (* 6 7)").shows("\n42\n");
    chat.enter("/tools")
        .shows("  bash ✎")
        .shows("  read_file   ")
        .enter("/plugins")
        .shows("tools.builtin, active");
    chat.enter("/plugins disable tools.builtin").shows("tools.builtin, disabled");
    // A change of settings that restarts the plugins keeps the toggle.
    assert!(chat.enter("/config set strict_mode 2").enter("hi").request().get("tools").is_none());
    let tools =
        chat.enter("/plugins enable tools.builtin").enter("hi").request()["tools"].to_string();
    assert!(tools.contains("\"read_file\"") && !tools.contains("\"bash\""));
}

#[test]
fn status_and_doctor_say_how_things_stand() {
    let mut chat = Chat::new([say("hi")]);
    let url = format!("url          {}/v1", chat.model.url());
    chat.enter("/config show")
        .shows(&url)
        .shows("state        new")
        .shows("class        capable (its size is unknown), a window of 128000 tokens, native tool calls")
        .enter("hi")
        .enter("/status")
        .shows("state        completed");
    chat.shows(" tokens of 128000").shows("permissions  sandbox");
    chat.enter("/web").shows("run `caravan web`");
    chat.send("/doctor\r")
        .shows("openai answers")
        .shows("Config file")
        .shows("Fix:")
        .finish(ESC)
        .edits("❯");
}
