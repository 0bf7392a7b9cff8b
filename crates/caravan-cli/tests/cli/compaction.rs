//! A history is shrunk to fit its window, and only then does a request differ from the last.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use serde_json::{Value, json};

use crate::agent::{calling, content, fails, named, reply, transcript};
use crate::support::{Home, Ran, Received, Response, Server, call, finish, say};

const TASK: &str = "Sum the readings. Never touch raw/, and report in µm.";
const NOTES: &str = "Several files of readings were read so far.";

type Step = Vec<(&'static str, Value)>;

/// A model that follows a script, and refuses what does not fit its window.
#[derive(Clone)]
struct Model {
    window: usize,
    /// The tokens that it counts for each that [`tokens`] does.
    density: usize,
    steps: Vec<Step>,
    summary: Response,
}

impl Model {
    fn new(window: usize, steps: impl IntoIterator<Item = Step>) -> Self {
        Self { window, density: 1, steps: steps.into_iter().collect(), summary: say(NOTES) }
    }

    fn serve(self) -> Server {
        let turn = AtomicUsize::new(0);
        Server::serve(move |request| {
            if request.method != "POST" {
                return refusal(404, "not found");
            }
            let used = tokens(request) * self.density;
            if used > self.window {
                return refusal(400, "context_length_exceeded");
            }
            if is_for_summary(request) {
                return self.summary.clone();
            }
            let (turn, done) = (turn.fetch_add(1, SeqCst), vec![("finish", json!({}))]);
            let step = self.steps.get(turn).unwrap_or(&done);
            let message = if request.json().get("tools").is_some() {
                let texts: Vec<_> =
                    step.iter().map(|(_, arguments)| arguments.to_string()).collect();
                calling(
                    &step
                        .iter()
                        .zip(&texts)
                        .map(|((name, _), text)| ("", *name, &**text))
                        .collect::<Vec<_>>(),
                )
            } else {
                let list = step
                    .iter()
                    .map(|(name, arguments)| json!({"name": name, "arguments": arguments}));
                json!({"content": json!({"tool_calls": list.collect::<Vec<_>>()}).to_string()})
            };
            reply(message, "stop", json!({"prompt_tokens": used, "completion_tokens": 1}))
        })
    }

    /// Runs the task to its end, and checks what holds for every request.
    #[track_caller]
    fn run(self, flags: &[&str]) -> Run {
        let server = self.clone().serve();
        let (window, flags) =
            (self.window.to_string(), [&["agent", TASK, "--json"], flags].concat());
        let home = home(&server).env("CARAVAN_CONTEXT_WINDOW", &window);
        let ran = home.caravan(&flags).success();
        assert_eq!(ran.json()["turns"], self.steps.len() + 1);
        for request in server.requests() {
            assert!(tokens(&request) * self.density <= self.window, "{}", request.body);
        }
        let run = Run::of(ran, &server);
        for request in &run.turns {
            assert!(has(request, TASK), "{}", request.body);
            assert_eq!(request.messages()[0], run.turns[0].messages()[0]);
            assert_paired(request);
        }
        let breaks = run.turns.windows(2).filter(|pair| !extends(&pair[0], &pair[1])).count();
        assert!(breaks <= run.compactions.len());
        run
    }
}

struct Run {
    ran: Ran,
    turns: Vec<Received>,
    summaries: Vec<Received>,
    compactions: Vec<Value>,
}

impl Run {
    fn of(ran: Ran, server: &Server) -> Self {
        let (summaries, turns) = server.requests().into_iter().partition(is_for_summary);
        let compactions = named(&transcript(&ran), "summarize_end").into_iter().cloned().collect();
        Self { ran, turns, summaries, compactions }
    }

    fn last(&self) -> &Received {
        self.turns.last().unwrap()
    }
}

fn home(server: &Server) -> Home {
    let readings: String = (0..4000).map(|row| format!("probe {row}: {}\n", row * 7919)).collect();
    let prose: String =
        (0..4000).map(|row| format!("it was calm at the station on day {row}\n")).collect();
    let home = Home::new(server).file("readings", readings).file("prose", prose);
    // Not `checks`, which would send the script's empty answer back.
    home.env("CARAVAN_MAX_TURNS", "0").env("CARAVAN_AIDS", "examples,files,forms,moves")
}

fn refusal(status: u16, message: &str) -> Response {
    Response::json(status, &json!({"error": {"message": message}}))
}

/// Like a tokenizer that spends a token on each digit, and charged for the JSON as well.
fn tokens(request: &Received) -> usize {
    let digits = request.body.bytes().filter(u8::is_ascii_digit).count();
    digits + (request.body.len() - digits) / 4
}

fn is_for_summary(request: &Received) -> bool {
    content(request.messages().last().unwrap()).starts_with("<log>")
}

fn has(request: &Received, text: &str) -> bool {
    request.messages().iter().any(|message| content(message).contains(text))
}

/// Whether `later` has the tools of `earlier`, and starts with the very bytes of its messages.
fn extends(earlier: &Received, later: &Received) -> bool {
    let raw = |request: &Received, key: &str| {
        let fields: std::collections::HashMap<&str, &serde_json::value::RawValue> =
            serde_json::from_str(&request.body).unwrap();
        fields.get(key).map_or(String::new(), |value| value.get().to_owned())
    };
    raw(earlier, "tools") == raw(later, "tools")
        && raw(later, "messages").starts_with(raw(earlier, "messages").trim_end_matches(']'))
}

#[track_caller]
fn assert_paired(request: &Received) {
    for step in request.messages().chunk_by(|_, next| next["role"] == "tool") {
        let made = step[0]["tool_calls"].as_array().into_iter().flatten().map(|call| &call["id"]);
        assert!(
            made.eq(step[1..].iter().map(|result| &result["tool_call_id"])),
            "{}",
            request.body
        );
    }
}

fn read(path: &str, offset: usize, limit: usize) -> (&'static str, Value) {
    ("read_file", json!({"path": path, "offset": offset, "limit": limit}))
}

fn reads(path: &str, count: usize, lines: usize) -> Vec<Step> {
    (0..count).map(|turn| vec![read(path, turn, lines)]).collect()
}

fn summarize() -> Step {
    vec![("summarize", json!({"reason": "keep the probe numbers"}))]
}

#[test]
fn forty_large_reads_in_one_task_never_exceed_the_window() {
    for (window, mode) in [(4096, "native"), (4096, "text"), (8192, "native"), (32_768, "text")] {
        let run = Model::new(window, reads("readings", 40, 2000))
            .run(&["--set", &format!("tool_call_mode={mode}")]);
        assert!(run.compactions.len() >= 5 && has(run.last(), NOTES), "{window} {mode}");
        assert!(has(run.last(), "probe 39: "), "the latest result is there to be read");
    }
}

#[test]
fn many_large_results_at_once_fit_and_keep_their_calls() {
    for mode in ["native", "text"] {
        let batch =
            |turn: usize| (0..40).map(|at| read("readings", turn * 40 + at, 2000)).collect();
        Model::new(4096, (0..4).map(batch)).run(&["--set", &format!("tool_call_mode={mode}")]);
    }
}

#[test]
fn huge_arguments_are_cut_and_keep_their_names() {
    for mode in ["native", "text"] {
        let write = |turn| {
            vec![(
                "write_file",
                json!({"path": format!("out-{turn}"), "content": "é1\"\n".repeat(20_000)}),
            )]
        };
        let list = vec![("ls", json!({"path": ".", "junk": vec![7; 20_000]}))];
        let run = Model::new(4096, [write(0), list, write(1)])
            .run(&["--set", &format!("tool_call_mode={mode}")]);
        let body = run.last().body.replace(['\\', ' '], "");
        assert!(body.contains(r#"{"path":"out-1","content":"é1"#), "{body}");
    }
}

#[test]
fn the_largest_prompt_files_and_a_long_task_still_leave_room_to_work() {
    let server = Model::new(4096, reads("readings", 12, 2000)).serve();
    let home = home(&server).file("AGENTS.md", "Keep it tidy.\n".repeat(5000));
    let task = format!("{TASK} {}", "Mind the units. ".repeat(200));
    let ran = home.caravan(&["agent", &task, "--json", "--context-window", "4096"]).success();
    let run = Run::of(ran, &server);
    assert_eq!(run.turns.len(), 13);
    assert!(run.turns.iter().all(|request| has(request, &task)));
}

#[test]
fn a_long_task_does_not_cause_a_compaction_at_every_small_step() {
    let server = Model::new(8192, reads("prose", 30, 1)).serve();
    let task = "Mind the units. ".repeat(500);
    let home = home(&server);
    let ran = home.caravan(&["agent", &task, "--json", "--context-window", "8192"]);
    let compactions = Run::of(ran.success(), &server).compactions.len();
    assert!((1..=3).contains(&compactions), "{compactions}");
}

#[test]
fn the_providers_count_outranks_a_low_estimate() {
    let run = Model { density: 2, ..Model::new(16_384, reads("prose", 30, 300)) }
        .run(&["--set", "tool_profile=core"]);
    assert!(run.compactions.iter().all(|event| event["trigger"] == "auto"));
}

#[test]
fn old_results_are_cut_first_with_no_model_call() {
    let run =
        Model::new(65_536, reads("prose", 8, 2000)).run(&["--set", "max_tool_output_len=300"]);
    assert!(!run.compactions.is_empty() && run.summaries.is_empty());
    let results = run.last().results();
    assert_eq!(results.len(), 8);
    assert!(results[0].len() < 340 && results[0].ends_with("bytes omitted]"), "{}", results[0]);
    assert!(results[7].len() > 10_000);
    let event = &run.compactions[0];
    assert!(event["post_tokens"].as_u64() < event["pre_tokens"].as_u64());
}

#[test]
fn results_that_the_model_has_yet_to_see_are_kept_whole() {
    let batch = (10..14).map(|offset| read("prose", offset, 500)).collect();
    let run = Model::new(65_536, reads("prose", 3, 2000).into_iter().chain([batch])).run(&[]);
    assert_eq!(run.compactions.len(), 1);
    assert!(run.last().results().iter().rev().take(4).all(|result| result.len() > 10_000));
}

#[test]
fn the_watermark_sets_when_compaction_starts() {
    let first = |watermark| {
        let run =
            Model::new(32_768, reads("prose", 20, 100)).run(&["--compact-watermark", watermark]);
        run.compactions[0]["pre_tokens"].as_u64().unwrap()
    };
    // The input budget is 27,648 tokens, and a step takes about 1,700.
    assert!((12_000..17_000).contains(&first("0.5")));
    assert!((22_000..28_000).contains(&first("0.9")));
}

#[test]
fn the_model_can_ask_for_a_summary() {
    let run = Model::new(128_000, reads("prose", 4, 20).into_iter().chain([summarize()])).run(&[]);
    let ([event], [asked]) = (&run.compactions[..], &run.summaries[..]) else { panic!() };
    assert_eq!((&event["trigger"], &event["summary"]), (&json!("manual"), &json!(NOTES)));
    assert_eq!(event["note"], "keep the probe numbers");
    assert!(has(asked, "keep the probe numbers") && has(asked, "on day 0\n") && has(asked, TASK));
    assert!(asked.json().get("tools").is_none());
    assert!(has(run.last(), NOTES) && !has(run.last(), "on day 0\n"));
    assert_eq!(run.ran.json()["usage"]["completion_tokens"], 6 + 7, "the summary is paid for too");
}

#[test]
fn another_model_summarises_in_chunks_that_fit_its_own_window() {
    let server =
        Model::new(128_000, reads("prose", 4, 2000).into_iter().chain([summarize()])).serve();
    let home = home(&server)
        .config("summarize_model = 'tiny'\n[capabilities.tiny]\ncontext_window = 4096");
    let run = Run::of(home.caravan(&["agent", TASK, "--json"]).success(), &server);
    assert!(run.summaries.len() > 5);
    assert!(
        run.summaries.iter().all(|asked| asked.json()["model"] == "tiny" && tokens(asked) < 4096)
    );
    assert!(has(run.summaries.last().unwrap(), &format!("{NOTES}\n{NOTES}")), "they are merged");
    assert!(run.turns.iter().all(|turn| turn.json()["model"] == "gpt-4o-mini"));
}

#[test]
fn the_task_survives_a_summariser_that_fails_says_nothing_or_rambles() {
    for summary in [refusal(400, "no"), refusal(503, "down"), say(""), say("OK.")] {
        let run = Model { summary, ..Model::new(4096, reads("prose", 12, 2000)) }.run(&[]);
        assert!(run.compactions.len() >= 5);
        assert!(has(run.last(), "Result: 11: it was calm"), "{}", run.last().body);
        run.ran.says("no summary could be made");
    }
    let summary = say(&"and then 12345 ".repeat(10_000));
    Model { summary, ..Model::new(4096, reads("prose", 12, 2000)) }.run(&[]);
}

#[test]
fn a_summariser_that_thinks_its_allowance_away_gets_more() {
    let thought = reply(json!({"reasoning_content": "Hm"}), "length", Value::Null);
    let steps = [call("ls", json!({})), call("summarize", json!({}))];
    let server = Server::script(steps.into_iter().chain([thought, say(NOTES), finish("Done")]));
    let run = Run::of(Home::new(&server).caravan(&["agent", TASK, "--json"]).success(), &server);
    let capped = run.summaries.iter().map(|asked| asked.body.contains("_tokens\":2000"));
    assert_eq!(capped.collect::<Vec<_>>(), [true, false]);
    assert!(has(run.last(), NOTES));
}

#[test]
fn a_window_smaller_than_believed_is_recovered_from() {
    // Many steps, and then one that is too large by itself.
    for steps in [reads("prose", 20, 100), reads("prose", 1, 2000)] {
        let server = Model::new(8192, steps).serve();
        let run = Run::of(home(&server).caravan(&["agent", TASK, "--json"]).success(), &server);
        assert!(!run.compactions.is_empty() && has(run.last(), TASK));
        assert!(run.compactions.iter().all(|event| event["trigger"] == "overflow_recovery"));
    }
}

#[test]
fn a_summariser_that_overflows_gets_smaller_chunks() {
    let server = Server::serve({
        let steps = [
            call("read_file", json!({"path": "prose"})),
            call("summarize", json!({})),
            finish("Done"),
        ];
        let turn = AtomicUsize::new(0);
        move |request| match (is_for_summary(request), tokens(request) > 4000) {
            (true, true) => refusal(400, "context_length_exceeded"),
            (true, false) => say(NOTES),
            (false, _) => steps[turn.fetch_add(1, SeqCst)].clone(),
        }
    });
    let home = home(&server).env("CARAVAN_MAX_TOOL_OUTPUT_LEN", "100000");
    let run = Run::of(home.caravan(&["agent", TASK, "--json"]).success(), &server);
    assert_eq!(run.compactions[0]["summary"], NOTES);
}

#[test]
fn an_overflow_is_retried_once() {
    let server = Model::new(10, []).serve();
    fails(home(&server).caravan(&["agent", TASK, "--json"]), 1, "ERR_PROVIDER", "context_length");
    assert_eq!(server.requests().len(), 2);
}

#[test]
fn compaction_does_not_refill_the_turns() {
    let server = Model::new(4096, reads("prose", 30, 2000)).serve();
    let home = home(&server);
    let ran =
        home.caravan(&["agent", TASK, "--json", "--context-window", "4096", "--max-turns", "9"]);
    let run = Run::of(fails(ran, 1, "ERR_BUDGET", "9 turns"), &server);
    assert!(run.turns.len() == 9 && !run.compactions.is_empty());
}

#[test]
fn rules_from_earlier_tasks_survive_when_every_summary_fails() {
    let rules = ["Use British spelling.", "Never delete a file.", TASK];
    let round = |round: usize| {
        (0..6)
            .map(move |at| vec![read("prose", round * 6 + at, 2000)])
            .chain([vec![("finish", json!({}))]])
    };
    let server = Model { summary: say(""), ..Model::new(4096, (0..3).flat_map(round)) }.serve();
    let home = home(&server).env("CARAVAN_CONTEXT_WINDOW", "4096");
    for rule in rules {
        home.caravan(&["agent", rule, "--session", "s"]).success().says("no summary could be made");
    }
    let history =
        server.requests().into_iter().rfind(|request| !is_for_summary(request)).unwrap().messages();
    assert_eq!(history[1..4].iter().map(content).collect::<Vec<_>>(), rules);
}

#[test]
fn earlier_messages_give_way_to_the_current_task_with_a_warning() {
    let server = Model::new(4096, []).serve();
    let home = home(&server).env("CARAVAN_CONTEXT_WINDOW", "4096");
    home.caravan(&["agent", &"Old words. ".repeat(280), "--session", "s"]).success();
    let task = "New words. ".repeat(650);
    home.caravan(&["agent", &task, "--session", "s"]).success().says("word for word");
    assert!(has(server.requests().last().unwrap(), &task));
}

#[test]
fn each_request_extends_the_last_across_resumes_and_changes_of_mode() {
    for mode in ["native", "text"] {
        let write = vec![("write_file", json!({"path": "new", "content": "x"}))];
        let steps =
            [vec![read("prose", 0, 5)], write, vec![read("prose", 1, 5), read("prose", 2, 5)]];
        let server = Model::new(128_000, steps).serve();
        let home = home(&server).env("CARAVAN_TOOL_CALL_MODE", mode);
        home.caravan(&["agent", TASK, "--session", "s", "--max-turns", "2"]).exits(1);
        home.caravan(&["agent", "--session", "s", "--permissions", "ask"]).success();
        home.caravan(&["agent", "And again", "--continue", "--permissions", "auto"]).success();
        let requests = server.requests();
        assert_eq!(requests.len(), 5);
        assert!(requests.windows(2).all(|pair| extends(&pair[0], &pair[1])), "{mode}");
        assert!(has(&requests[2], "mode is now ask"));
    }
}

#[test]
fn a_resume_extends_the_compacted_history() {
    let server = Model::new(128_000, [vec![read("prose", 0, 50)], summarize()]).serve();
    let home = home(&server);
    home.caravan(&["agent", TASK]).success();
    home.caravan(&["agent", "And again", "--continue"]).success();
    let [.., compacted, resumed] = &server.requests()[..] else { panic!() };
    assert!(has(compacted, NOTES) && extends(compacted, resumed));
}
