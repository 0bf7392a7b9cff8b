//! The help that a small model gets, each part by itself.

use serde_json::{Value, json};

use crate::support::steps::{Scene, holds, lacks};
use crate::support::{Home, Ran, Received, Response, Server, say};

fn call(name: &str, arguments: Value) -> Response {
    say(&json!({"name": name, "arguments": arguments}).to_string())
}

fn bash(command: &str) -> Response {
    call("bash", json!({"command": command}))
}

fn finish(summary: &str) -> Response {
    call("finish", json!({"summary": summary}))
}

/// Runs `task` with only `aids`, on a model that gives `replies`.
fn run<const N: usize>(
    aids: &str,
    task: &str,
    files: &[(&str, &str)],
    replies: [Response; N],
) -> (Ran, [Received; N]) {
    let server = Server::script(replies);
    let config = "model_class = 'small'\ntool_call_mode = 'constrained'\nsecret_paths = ['../outside/key.txt']";
    let home = Home::new(&server).config(config);
    let home = files.iter().fold(home, |home, (path, text)| home.file(path, text));
    let ran = home.caravan(&["run", task, "-p", "vllm", "--set", &format!("aids={aids}")]);
    let requests = server.requests().try_into().unwrap_or_else(|_| panic!("{ran:?}"));
    (ran, requests)
}

fn latest(request: &Received) -> String {
    request.messages().last().unwrap()["content"].as_str().unwrap().to_owned()
}

/// The queries that the decoder allows, where it lists them.
fn queries(request: &Received) -> Vec<String> {
    let lists =
        forms(request, "sql").into_iter().map(|form| form["properties"]["query"]["enum"].clone());
    lists.flat_map(|list| serde_json::from_value::<Vec<String>>(list).unwrap_or_default()).collect()
}

/// The schemas of the arguments that the decoder allows for `tool`.
fn forms(request: &Received, tool: &str) -> Vec<Value> {
    let schema = &request.json()["response_format"]["json_schema"]["schema"];
    let calls = schema["anyOf"].as_array().unwrap().iter().map(|call| &call["properties"]);
    calls
        .filter(|call| call["name"]["const"] == tool)
        .map(|call| call["arguments"].clone())
        .collect()
}

#[test]
fn with_no_aids_the_model_gets_the_task_alone() {
    let (ran, [request]) = run("", "Read a.txt", &[("a.txt", "alpha")], [finish("It has 5.")]);
    ran.success();
    assert_eq!((request.messages().len(), latest(&request).as_str()), (2, "Read a.txt"));
}

#[test]
fn examples_come_first_and_are_the_same_for_every_task_and_directory() {
    let ahead = |task, files| {
        let (_, [request]) = run("examples,files", task, files, [finish("done")]);
        let messages = request.messages();
        messages[..=messages.iter().rposition(|message| message["role"] == "assistant").unwrap()]
            .to_vec()
    };
    assert_eq!(ahead("Read a.txt", &[("a.txt", "alpha")]), ahead("Say hello", &[]));
}

#[test]
fn a_named_file_is_shown_whole_or_in_part_but_never_a_secret() {
    let long: String =
        (0..500).map(|n| format!("job{n} {}\n", if n == 250 { "lost" } else { "ok" })).collect();
    let files = [
        ("a.txt", "alpha"),
        ("b.log", &long),
        ("c.txt", "gamma"),
        ("../outside/key.txt", "hunter2"),
        ("../outside/open.txt", "public"),
    ];
    let (_, [request]) = run("files", "Is a.txt lost in b.log?", &files, [finish("done")]);
    for shown in ["alpha", "b.log (500 lines", "job0 ok", "job250 lost", "job499 ok", "c.txt"] {
        holds(&request.body, shown);
    }
    lacks(&request.body, "gamma");
    lacks(&request.body, "job100 ");
    let (_, [request]) =
        run("files", "Read ../outside/key.txt and ../outside/open.txt", &files, [finish("done")]);
    holds(&request.body, "public");
    lacks(&request.body, "hunter2");
}

#[test]
fn finish_is_offered_only_after_a_call_that_worked_and_then_only_as_a_failure() {
    let give_up = call("finish", json!({"summary": "no", "success": false}));
    let replies = [bash("echo a"), bash("exit 1"), bash("exit 2"), bash("exit 3"), give_up];
    let (ran, requests) = run("moves", "Do it.", &[], replies);
    ran.exits(1);
    assert_eq!(requests.each_ref().map(|request| forms(request, "finish").len()), [0, 1, 0, 0, 1]);
    assert_eq!(forms(&requests[4], "finish")[0]["properties"]["success"], json!({"const": false}));
}

#[test]
fn only_files_that_exist_can_be_read_and_after_a_failure_only_their_text_replaced() {
    let files = [("a.cfg", "[x]\non = 1\n[y]\non = 1\n"), ("b.txt", ""), ("c.txt", "")];
    let (_, [_, request]) =
        run("files,moves", "Change a.cfg", &files, [bash("false"), finish("done")]);
    assert_eq!(
        forms(&request, "read_file")[0]["properties"]["path"]["enum"],
        json!(["b.txt", "c.txt"])
    );
    let edit = &forms(&request, "patch")[0]["properties"];
    assert_eq!(edit["path"]["enum"], json!(["a.cfg"]));
    assert_eq!(edit["old"]["enum"], json!(["[x]", "[x]\non = 1", "[y]", "[y]\non = 1"]));
}

#[test]
fn only_the_reply_after_a_failure_is_sampled() {
    let (_, requests) =
        run("resample", "Do it.", &[], [bash("false"), bash("echo a"), finish("done")]);
    assert_eq!(
        requests.map(|request| request.json()["temperature"].is_number()),
        [false, true, false]
    );
}

#[test]
fn a_silent_command_is_told_by_what_it_changed() {
    let replies = [bash("sed -i s/x/y/ a"), bash("mv a b"), finish("done")];
    let (_, [_, second, third]) = run("effects", "Do it.", &[("a", "alpha\n")], replies);
    holds(&latest(&second), "changed no file");
    holds(&latest(&third), "created b, removed a");
}

#[test]
fn an_edit_that_breaks_the_syntax_is_an_error() {
    for (path, broken, sound) in
        [("a.py", "def f(:", "x = 1"), ("a.json", "{", "{}"), ("a.sh", "if", "ls")]
    {
        let write = |content| call("write_file", json!({"path": path, "content": content}));
        let (_, [_, second, third]) =
            run("checks", "Do it.", &[], [write(broken), write(sound), finish("done")]);
        holds(&latest(&second), &format!("{path} has a syntax error"));
        lacks(&latest(&third), "syntax");
    }
}

#[test]
fn an_answer_with_a_number_from_nowhere_is_sent_back() {
    let replies = [bash("echo 3.14159"), finish("It is 3 or 7."), finish("It is 3.14.")];
    let (ran, [.., last]) = run("checks", "Do it.", &[], replies);
    holds(&latest(&last), "no result shows 7");
    assert_eq!(ran.success().stdout, "It is 3.14.\n");
}

#[test]
fn a_brief_result_that_the_answer_leaves_out_is_added_and_a_long_one_is_no_answer() {
    let (ran, _) = run("checks", "Where is it?", &[], [bash("echo Oslo"), finish("I looked.")]);
    assert_eq!(ran.success().stdout, "I looked.\n\nOslo\n");
    let replies = [bash("seq 99"), finish("I looked."), bash("echo 7"), finish("It is 7.")];
    let (_, [_, _, third, _]) = run("checks", "Which is it?", &[], replies);
    holds(&latest(&third), "gives just the answer");
}

#[test]
fn a_model_that_insists_without_ground_has_failed() {
    let replies = [bash("echo a > a.txt"), finish("Done."), finish("Done."), finish("All done.")];
    let (ran, [_, _, third, _]) = run("checks", "Create a.txt and b.txt.", &[], replies);
    holds(&latest(&third), "there is no b.txt yet");
    holds(&ran.exits(1).stderr, "says \"All done.\", but there is no b.txt yet");
}

#[test]
fn a_question_that_comes_with_a_change_is_answered_from_what_was_written() {
    let replies = [bash("seq 3 > a.txt"), finish("It is made."), finish("It ends with 3.")];
    let (ran, [_, second, third]) =
        run("effects,checks", "Create a.txt, and tell me how many it has.", &[], replies);
    holds(&latest(&second), "created a.txt\na.txt:\n```\n1\n2\n3\n```");
    holds(&latest(&third), "does not say how many");
    ran.success();
}

#[test]
fn the_script_that_the_task_runs_must_run_after_its_edit_unless_a_rule_forbids_that() {
    let write = |content| call("write_file", json!({"path": "a.sh", "content": content}));
    let replies = [write("echo no luck; false"), finish("Done."), write("true"), finish("Done.")];
    let (ran, [_, _, third, _]) = run("checks", "bash a.sh fails", &[("a.sh", "exit 3")], replies);
    holds(&latest(&third), "`bash a.sh` fails. Mend the cause.\nno luck");
    ran.success();

    let server = Server::script([write("touch ran"), finish("Done.")]);
    let home = Home::new(&server)
        .config("model_class = 'small'\ntool_call_mode = 'text'\ndeny = ['bash a.sh']");
    let home = home.file("a.sh", "exit 3");
    home.caravan(&["run", "bash a.sh fails"]).success();
    assert!(!home.has("ran"));
}

#[test]
fn a_failed_edit_is_not_made_good_by_a_look() {
    let edit = |old| call("patch", json!({"path": "a.cfg", "old": old, "new": "on = 2"}));
    let replies =
        [edit("off"), bash("cat a.cfg"), finish("It is 1."), edit("on = 1"), finish("Set.")];
    let (ran, [.., fourth, _]) = run("checks", "Do it.", &[("a.cfg", "on = 1")], replies);
    holds(&latest(&fourth), "the last edit failed");
    ran.success();
}

#[test]
fn the_examples_most_like_the_task_come_before_its_files_and_stay_there() {
    let replies = [bash("echo a"), finish("done")];
    let (_, [first, second]) =
        run("recipes,files", "I need a symbolic link to x", &[("x", "")], replies);
    let (first, second) = (first.messages(), second.messages());
    holds(&first[3]["content"].to_string(), "ln -sfn");
    holds(&first[first.len() - 2]["content"].to_string(), "Files: x");
    assert_eq!(first[..], second[..first.len()]);
    let (_, [request]) = run("recipes", "Bonjour", &[], [finish("done")]);
    assert_eq!(request.messages().len(), 2);
}

#[test]
fn the_words_of_a_task_rule_out_tools_until_a_call_fails() {
    let log = "run 1 took 5\n".repeat(99);
    let files = [("a.log", log.as_str()), ("b.txt", "b"), ("c.txt", "c")];
    let offered = |task, tool| {
        let (_, requests) = run("files,forms,moves", task, &files, [bash("false"), finish("done")]);
        requests.map(|request| forms(&request, tool))
    };
    for (task, tool) in [
        ("Set x to 2 in b.txt", "append"),
        ("Add a title at the top of b.txt", "append"),
        ("Copy b.txt as d.txt", "append"),
        ("Fix b.txt", "write_file"),
        ("Which files are empty?", "read_file"),
        ("Remove the dog from b.txt", "delete"),
        ("Remove the logs, in subfolders too", "delete"),
    ] {
        assert_eq!(offered(task, tool).map(|forms| forms.len()), [0, 1], "{task}");
    }
    let [before, _] = offered("What is the mean in a.log?", "sql");
    let queries = before[0]["properties"]["query"]["enum"].to_string();
    holds(&queries, "SELECT avg(last_number) FROM 'a.log'");
    lacks(&queries, "count(");
    assert_eq!(offered("Replace the contents of b.txt", "write_file")[0].len(), 1);
    let [before, _] = offered("I need a file called DONE", "write_file");
    assert_eq!(before[0]["properties"]["path"]["enum"], json!(["DONE"]));
}

#[test]
fn a_question_gets_no_tool_that_writes_even_after_a_failure() {
    let replies = [bash("false"), finish("done")];
    let (_, requests) = run("files,forms,moves", "What is in a.txt?", &[("a.txt", "a")], replies);
    for tool in ["patch", "write_file", "append", "rename", "move", "copy", "delete"] {
        assert_eq!(requests.each_ref().map(|it| forms(it, tool).len()), [0, 0], "{tool}");
    }
    assert!(forms(&requests[1], "sql").iter().all(|form| form["properties"]["to"].is_null()));
}

#[test]
fn after_a_failure_delete_is_offered_only_if_something_is_to_go() {
    for (task, offers) in [("See to the keys", [1, 0]), ("Get rid of the keys", [1, 1])] {
        let replies = [bash("false"), finish("done")];
        let (_, requests) = run("forms,moves", task, &[("a.key", "a")], replies);
        assert_eq!(requests.map(|request| forms(&request, "delete").len()), offers, "{task}");
    }
}

#[test]
fn a_short_word_is_a_filter_if_it_fills_a_cell() {
    let files = [("a.csv", "pet,note,kg\ncat,the best,4\ndog,old,9\n")];
    let (_, [request]) =
        run("files,forms,moves", "What do the cat rows in a.csv add up to?", &files, [finish("4")]);
    assert!(queries(&request).contains(&"SELECT sum(kg) FROM 'a.csv' WHERE pet = 'cat'".into()));
    lacks(&queries(&request).concat(), "'the'");
}

#[test]
fn a_second_value_is_asked_for_though_it_has_no_verb_of_its_own() {
    let set = |old, new| call("patch", json!({"path": "a", "old": old, "new": new}));
    let replies = [set("w=1", "w=3"), finish("Set."), set("h=2", "h=4"), finish("Set.")];
    let (ran, [_, _, third, _]) =
        run("checks", "In a set w to 3 and h to 4.", &[("a", "w=1\nh=2\n")], replies);
    holds(&latest(&third), "Now set h to 4");
    ran.success();
}

#[test]
fn a_difference_is_an_answer_and_a_missing_file_is_not() {
    let replies = [bash("diff a c"), bash("diff a b"), finish("done")];
    let (_, requests) = run("moves", "Compare them.", &[("a", "1"), ("b", "2")], replies);
    assert_eq!(requests.map(|request| forms(&request, "finish").len()), [0, 0, 1]);
}

#[test]
fn a_command_that_writes_the_file_it_reads_loses_nothing() {
    for (command, result) in [
        ("sort 'a b' > 'a b'", "x\ny\n"),
        ("cat ./a\\ b | tr a-z A-Z >\"a b\"", "Y\nX\n"),
        ("sed s/x <'a b' > 'a b'", "y\nx\n"),
        ("head -1 'a b' >> 'a b'", "y\nx\ny\n"),
        ("echo z > 'a b'", "z\n"),
    ] {
        let server = Server::script([bash(command), finish("done")]);
        let home = Home::new(&server)
            .config("model_class = 'small'\ntool_call_mode = 'text'")
            .file("a b", "y\nx\n");
        home.caravan(&["run", "Tidy.", "--set", "aids=mend"]).success();
        assert_eq!(home.read("a b"), result, "{command}");
        assert!(!home.has(".caravan-output"), "{command}");
        assert_eq!(latest(&server.requests()[1]).contains("exit status"), command.contains("sed"));
    }
}

#[test]
fn a_task_about_files_or_a_whole_folder_is_offered_the_folder() {
    let files = [("art/a.svg", "a"), ("b.txt", "b"), ("c.txt", "c")];
    let offered = |task, tool, argument: &str| {
        let (_, [request]) = run("files,forms,moves", task, &files, [finish("done")]);
        forms(&request, tool)[0]["properties"][argument]["enum"].to_string()
    };
    lacks(&offered("Move the art folder to old", "move", "files"), "art/*.svg");
    holds(&offered("Move the drawings in the art folder to old", "move", "files"), "art/*.svg");
    let (_, [request]) =
        run("files,forms,moves", "Which file is newest?", &files, [finish("done")]);
    let pattern = forms(&request, "sql")[0]["properties"]["query"]["pattern"].to_string();
    holds(&pattern, "'(art(/");
    lacks(&pattern, "txt");
}

#[test]
fn nothing_is_moved_onto_a_file() {
    for task in ["Move a.txt to old", "Move a.txt over b.txt"] {
        let rename = call("rename", json!({"files": "a.txt", "to": "old/b.txt"}));
        let server = Server::script([rename, finish("done")]);
        let home = Home::new(&server).config("model_class = 'small'\ntool_call_mode = 'text'");
        let home = home.file("a.txt", "moved").file("old/b.txt", "kept");
        home.caravan(&["run", task, "--set", "aids=forms,checks"]).success();
        assert_eq!(home.read("old/b.txt"), "kept");
    }
}

#[test]
fn a_run_that_only_looked_may_quote_a_change_but_not_claim_one() {
    let read = || call("read_file", json!({"path": "a"}));
    let replies = [read(), finish("Plums are added."), bash("echo plums > b"), finish("Added.")];
    let (ran, [_, _, third, _]) = run("checks", "See to a.", &[("a", "plums")], replies);
    holds(&latest(&third), "nothing has been done yet");
    ran.success();
    let replies = [read(), finish("Plums were added.")];
    run("checks", "See to a.", &[("a", "plums added")], replies).0.success();
}

#[test]
fn a_short_word_is_an_answer() {
    let (ran, _) = run("files,checks", "Who is in a?", &[("a", "Ada, guest")], [finish("Ada.")]);
    assert_eq!(ran.success().stdout, "Ada.\n");
}

#[test]
fn values_are_compared_without_a_filter_that_the_task_lacks() {
    let files = [("a.txt", "tea\nmilk\ntea\n")];
    let (_, [request]) =
        run("files,forms,moves", "How many kinds in a.txt?", &files, [finish("done")]);
    let mut filtered = queries(&request);
    assert!(filtered.contains(&"SELECT count(DISTINCT line) FROM 'a.txt'".into()));
    filtered.retain(|query| query.contains("WHERE"));
    assert_eq!(filtered, ["SELECT count(*) FROM 'a.txt' WHERE has(line, 'tea')"]);
}

#[test]
fn a_function_is_quoted_whole_or_not_from_its_first_line() {
    let files = [("a.py", "def f():\n    x = 1\n\n    return x\n\n\nprint(f())\n")];
    let (_, [request]) = run("files,moves", "Fix a.py", &files, [finish("done")]);
    let old = &forms(&request, "patch")[0]["properties"]["old"]["anyOf"];
    assert_eq!(old[0]["enum"], json!(["def f():\n    x = 1\n\n    return x"]));
}

#[test]
fn a_star_carries_over_to_the_new_names_and_replaces_no_file() {
    let rename = || call("rename", json!({"files": "a *.htm", "to": "$x/*.html"}));
    let server = Server::script([rename(), finish("done"), rename(), finish("done")]);
    let home = Home::new(&server).config("model_class = 'small'\ntool_call_mode = 'text'");
    let home = home.file("a b c.htm", "1").file("a d.htm", "2").file("$x/d.html", "old");
    let home = home.env("CARAVAN_AIDS", "forms");
    home.caravan(&["run", "Tidy."]).success();
    assert_eq!(["a b c.htm", "$x/d.html", "a d.htm"].map(|it| home.read(it)), ["1", "old", "2"]);
    std::fs::remove_file(home.workspace().join("$x/d.html")).unwrap();
    home.caravan(&["run", "Tidy."]).success();
    assert_eq!(["$x/b c.html", "$x/d.html"].map(|it| home.read(it)), ["1", "2"]);
}

#[test]
fn an_edit_is_mended_only_where_its_place_is_certain() {
    let text = "[a]\nport = 80\nname = \"x\"\nwait = 5\n[b]\nwait = 5\nmax = 800\n";
    for (old, new, result) in [
        ("[a] port = 80", "[a] port = 443", "2: port = 443\n"),
        ("{name = \"x\"}", "{name = \"y\"}", "3: name = \"y\"\n"),
        ("name = \"x\"", "name = \"y\"}} {", "3: name = \"y\"\n"),
        ("[b] wait = 5", "[b] wait = 9", "is unchanged"),
        ("[b] max = 80", "[b] max = 9", "is unchanged"),
        ("size: 800", "size: 9", "is unchanged"),
    ] {
        let edit = call("patch", json!({"path": "a.ini", "old": old, "new": new}));
        let (_, [_, last]) =
            run("files,mend", "Edit a.ini", &[("a.ini", text)], [edit, finish("done")]);
        holds(&(latest(&last) + "\n"), result);
    }
}

#[test]
fn an_edit_is_mended_to_what_the_task_says() {
    let text = "flags = -a -b\nhost = old.net:1\nmirror = old.net:2\n";
    for (task, old, new, result) in [
        ("-a to -c", "flags = -a -b", "flags = -c", text.replace("-a", "-c")),
        ("all old.net to new.org", "old.net:1", "new.org:1", text.replace("old.net", "new.org")),
        ("old.net to new.org", "old.net:1", "new.org:1", text.replace("old.net:1", "new.org:1")),
        ("rename old to older", "host = old", "host = older", text.replace("old", "older")),
        ("replace old with new", "host = old", "host = new", text.replace("old", "new")),
        ("fix the typo 'net'", "old.net:1", "old.nut:1", text.replace("net", "nut")),
        (
            "replace old with new for host",
            "host = old",
            "host = new",
            text.replacen("old", "new", 1),
        ),
        ("add x at the top", "", "x", format!("x\n{text}")),
        ("put x after flags = -a -b", "flags = -a -b", "x", text.replace("-b", "-b\nx")),
        ("put x above flags = -a -b", "flags = -a -b", "x", format!("x\n{text}")),
        ("add -c after -b", "flags = -a -b", "flags = -a -b -c", text.replace("-b", "-b -c")),
        ("set the top line to x", "flags = -a -b", "x", text.replace("flags = -a -b", "x")),
        ("drop it", "host = old.net:1", "", text.replace("host = old.net:1\n", "")),
        ("a typo", "miror = old.net:2", "miror = old.net:2", text.replace("mirror", "miror")),
    ] {
        let edit = call("patch", json!({"path": "a.cfg", "old": old, "new": new}));
        let server = Server::script([edit, finish("done")]);
        let home = Home::new(&server)
            .config("model_class = 'small'\ntool_call_mode = 'text'")
            .file("a.cfg", text);
        home.caravan(&["run", &format!("In a.cfg: {task}")]).success();
        assert_eq!(home.read("a.cfg"), result, "{task}");
    }
}

#[test]
fn a_folder_is_searched_within_its_files_but_not_its_secrets() {
    let files = [
        ("../outside/a.txt", "Lost 1\nlost 2\n"),
        ("../outside/b.bin", "lost\0"),
        ("../outside/key.txt", "lost hunter2"),
    ];
    let query = |what| {
        call(
            "sql",
            json!({"query": format!("SELECT {what} FROM '../outside/*' WHERE has(line, 'lost')")}),
        )
    };
    let grep = call("grep", json!({"pattern": "lost 1", "path": "../outside"}));
    let replies = [query("count(*)"), query("*"), grep, finish("done")];
    let (_, [_, counted, last, found]) = run("forms,mend", "Look.", &files, replies);
    holds(&latest(&counted), "count(*) = 2\n[searched 2 lines in 1 file]");
    holds(&latest(&last), "a.txt,lost 2");
    holds(&latest(&last), "b.bin (line 1 holds a NUL");
    lacks(&latest(&last), "hunter2");
    holds(&latest(&last), "[not searched: 1 secret");
    holds(&latest(&found), "Lost 1");
}

#[test]
fn a_part_of_the_task_that_is_left_is_named_and_so_is_a_file_that_was_lost() {
    let files = [("a.cfg", "x = 1\ny = 1\n")];
    let replies =
        [bash("echo x = 2 > a.cfg"), finish("Done."), bash("echo y = 3 >> a.cfg"), finish("Done.")];
    let (ran, [_, _, third, _]) = run("checks", "Set x to 2 and set y to 3", &files, replies);
    holds(&latest(&third), "Now set y to 3");
    ran.success();
    let replies = [bash("mv a.cfg b"), finish("Done."), bash("mv b a.cfg"), finish("Done.")];
    let (ran, [_, _, third, _]) = run("files,checks", "Fix a.cfg", &files, replies);
    holds(&latest(&third), "a.cfg is gone");
    ran.success();
}

#[test]
fn every_query_on_offer_runs() {
    let files =
        [("a.csv", "by;Net kg\nwest;3,5\neast wing;4\n"), ("c.log", "GET 7ms\nPUT 9ms\nGET 2ms\n")];
    for task in
        ["Save the west and wing rows of a.csv over 3 by net as out.csv", "Note the PUT in c.log"]
    {
        let (_, [request]) = run(
            "files,forms,moves",
            task,
            &files[..1 + usize::from(task.contains("PUT"))],
            [finish("done")],
        );
        let queries = queries(&request);
        assert!(queries.len() > 10, "{queries:?}");
        let scene =
            Scene::new(|home| files.iter().fold(home, |home, (path, text)| home.file(path, text)));
        let calls =
            queries.iter().map(|query| crate::support::call("sql", json!({"query": query})));
        for calls in calls.collect::<Vec<_>>().chunks(50) {
            let ran = scene.attempt(&["--events"], calls.to_vec()).success();
            lacks(&ran.stdout, r#""failed":true"#);
            holds(&ran.stdout, r#""failed":false"#);
        }
    }
}

#[test]
fn the_forms_offer_what_the_files_hold() {
    let files = [("a.csv", "site,kg\nwest,3\neast,4\n"), ("b.png", "")];
    let (_, [request]) =
        run("files,forms,moves", "Kg in the West, by a.csv?", &files, [finish("done")]);
    let queries = queries(&request);
    assert!(queries.contains(&"SELECT sum(kg) FROM 'a.csv' WHERE site = 'west'".into()));
    lacks(&queries.concat(), "sum(site)");
    let names = &forms(&request, "move")[0]["properties"]["files"]["enum"];
    assert_eq!(*names, json!(["*.csv", "*.png", "a.csv", "b.png"]));
}

#[test]
fn chores_make_their_folder_take_names_as_text_and_are_judged_as_commands() {
    let transfer = |tool, files, to| call(tool, json!({"files": files, "to": to}));
    let append = |line| call("append", json!({"path": "-a;$(b).txt", "line": line}));
    let server = Server::script([
        transfer("move", "*.png", "my figs"),
        append("$HOME 'b'"),
        append("c"),
        transfer("copy", "-a;$(b).txt", "old/c.txt"),
        transfer("rename", "old", "new"),
        call("delete", json!({"files": "my figs"})),
        finish("done"),
    ]);
    let home =
        Home::new(&server).config("model_class = 'small'\ntool_call_mode = 'text'\ndeny = ['rm']");
    let home = home.file("x y.png", "x").file("-a;$(b).txt", "a");
    home.caravan(&["run", "Tidy."]).success();
    assert_eq!([home.read("my figs/x y.png"), home.read("new/c.txt")], ["x", "a\n$HOME 'b'\nc\n"]);
    holds(&latest(&server.requests()[6]), "deny rules forbid `rm`");
}

#[test]
fn a_file_shown_whole_may_be_answered_from_but_is_no_ground_to_claim_a_change() {
    let (aids, files) = ("files,moves,checks", [("a.cfg", "colour = green")]);
    let (ran, [request]) = run(aids, "What colour is in a.cfg?", &files, [finish("It is green.")]);
    assert_eq!((forms(&request, "finish").len(), ran.code), (1, Some(0)));
    let replies = [finish("The colour is now blue."), bash("echo blue > a.cfg"), finish("Done.")];
    let (_, [_, second, _]) = run(aids, "Make the colour blue in a.cfg", &files, replies);
    holds(&latest(&second), "nothing has been done yet");
    assert!(forms(&second, "finish").is_empty());
}

#[test]
fn the_model_writes_nothing_that_it_cannot_know() {
    let long = "a line of the log\n".repeat(100);
    for (path, content, reason) in [
        ("a.log", "x", "would destroy"),
        ("b.log", "a line\n...\n", "only a part of a.log"),
        ("n.txt", "42\n", "no result shows 42"),
    ] {
        let write = call("write_file", json!({"path": path, "content": content}));
        let replies = [write, bash("cat * | wc -l"), finish("It has 100.")];
        let (_, [_, second, third]) =
            run("files,checks", "Count a.log", &[("a.log", &long)], replies);
        holds(&latest(&second), reason);
        holds(&latest(&third), "100");
    }
}
