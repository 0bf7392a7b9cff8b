//! The file tools: `read_file`, `write_file`, `patch`, `ls` and `grep`.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::support::steps::{Scene, bash, holds, lacks, patch, read, write};
use crate::support::{Response, call};

const PIXEL: &[u8] =
    b"GIF89a\x01\0\x01\0\x80\0\0\0\0\0\xff\xff\xff,\0\0\0\0\x01\0\x01\0\0\x02\x01D\0;";
const KEY: &str = "sk-qwertyuiopasdfghjklzxcvbnm";

fn grep(arguments: Value) -> Response {
    call("grep", arguments)
}

fn numbers(count: usize) -> String {
    (1..=count).map(|number| format!("line {number}\n")).collect()
}

/// A file's bytes, the call that edits it given its name, and its bytes afterwards.
type Edit<'a> = (&'a [u8], &'a dyn Fn(&str) -> Response, &'a [u8]);

/// Makes each edit to a file of its own, and compares the bytes that it leaves.
#[track_caller]
fn check_edits(cases: &[Edit<'_>]) {
    let scene = Scene::empty();
    for (number, (before, ..)) in cases.iter().enumerate() {
        std::fs::write(scene.workspace().join(number.to_string()), before).unwrap();
    }
    let steps = cases.iter().enumerate().map(|(number, (_, edit, _))| edit(&number.to_string()));
    scene.attempt(&[], steps).success();
    for (number, ((.., after), result)) in cases.iter().zip(scene.model.results()).enumerate() {
        let shown = |bytes: &[u8]| bytes.escape_ascii().to_string();
        assert_eq!(shown(&scene.bytes(&number.to_string())), shown(after), "{number}: {result}");
    }
}

#[test]
fn edits_keep_line_endings() {
    check_edits(&[
        (b"a\r\nb\r\n", &|f| patch(f, "a\nb", "a\nc"), b"a\r\nc\r\n"),
        (b"a\r\nb\r\n", &|f| patch(f, "b", "b\nc"), b"a\r\nb\r\nc\r\n"),
        (b"a\r\nb\r\n", &|f| patch(f, "\nb", "\nc"), b"a\r\nc\r\n"),
        (b"a\nb\r\nc\r\nd\n", &|f| patch(f, "b\nc", "b\nC"), b"a\nb\r\nC\r\nd\n"),
        (b"a\r\nb\nc\r\n", &|f| patch(f, "c", "C"), b"a\r\nb\nC\r\n"),
        (b"a\nb", &|f| patch(f, "b", "c"), b"a\nc"),
        (b"a\r\nb\r\n", &|f| write(f, "a\nc\n"), b"a\r\nc\r\n"),
        (b"a\nb\n", &|f| write(f, "a\nc\n"), b"a\nc\n"),
    ]);
}

#[test]
fn a_bom_is_kept_and_never_added() {
    check_edits(&[
        (b"\xEF\xBB\xBFk=1", &|f| patch(f, "1", "2"), b"\xEF\xBB\xBFk=2"),
        (b"\xEF\xBB\xBFk=1", &|f| patch(f, "k=1", "j=2"), b"\xEF\xBB\xBFj=2"),
        (b"\xEF\xBB\xBFk=1\n", &|f| patch(f, "  k=1", "  k=2"), b"\xEF\xBB\xBFk=2\n"),
        (b"\xEF\xBB\xBFk=1", &|f| write(f, "k=2"), b"\xEF\xBB\xBFk=2"),
        (b"\xEF\xBB\xBFk=1", &|f| write(f, "\u{feff}k=2"), b"\xEF\xBB\xBFk=2"),
        (b"k=1", &|f| patch(f, "1", "é"), "k=é".as_bytes()),
        (b"k=1", &|f| write(f, "é"), "é".as_bytes()),
    ]);
}

#[test]
fn bytes_that_are_not_utf8_are_kept_or_the_edit_is_refused() {
    check_edits(&[
        (b"n=1 #\xFC", &|f| patch(f, "1", "2"), b"n=2 #\xFC"),
        (b"n=1 #\xFC", &|f| patch(f, "1 #\u{fffd}", "2 #\u{fffd}"), b"n=1 #\xFC"),
        (b"n=1 #\xFC", &|f| write(f, "n=2 #\u{fffd}"), b"n=1 #\xFC"),
        (b"n=1 #\xFC", &|f| write(f, "new"), b"new"),
    ]);
}

#[test]
fn a_loose_match_changes_only_the_match() {
    let before = "\tif a:\n\t\tb\n  – “x” \u{a0}\t\n".as_bytes();
    let after = "\tif a:\n\t\tc\n  – “x” \u{a0}\t\n".as_bytes();
    check_edits(&[
        (before, &|f| patch(f, "if a:\n    b", "if a:\n    c"), after),
        (before, &|f| patch(f, "- \"x\"", "y"), before),
        (b" a\n b\n\ta\n\tb\n", &|f| patch(f, "a\nb", "c"), b" a\n b\n\ta\n\tb\n"),
    ]);
}

#[test]
fn a_patch_that_does_not_fit_says_why() {
    let scene = Scene::new(|home| home.file("a.py", "x = 1\ntotal = x + x\n"));
    let [missing, twice, empty, nowhere, all, created] = scene.run(
        &[],
        [
            patch("a.py", "total = x + y", "z"),
            patch("a.py", "x", "y"),
            patch("a.py", "", "y"),
            patch("b.py", "x", "y"),
            call("patch", json!({"path": "a.py", "old": "x", "new": "y", "replace_all": true})),
            patch("new.py", "", "z\n"),
        ],
    );
    holds(&missing, "2: total = x + x");
    holds(&twice, "occurs 3 times");
    holds(&empty, "old is empty");
    holds(&nowhere, "did you mean a.py?");
    holds(&all, "in 3 places");
    assert_eq!(scene.read("a.py"), "y = 1\ntotal = y + y\n");
    assert_eq!(scene.read("new.py"), "z\n", "{created}");
}

#[test]
fn a_rewrite_that_elides_code_is_refused() {
    let code = numbers(200);
    let elided = |line: &'static str| move |f: &str| write(f, &format!("line 1\n{line}\nend\n"));
    let code = code.as_bytes();
    check_edits(&[
        (code, &|f| write(f, "// rest as before"), code),
        (code, &elided("    # ... existing code ..."), code),
        (code, &elided("<!-- remaining sections unchanged -->"), code),
        (code, &elided("/* … */"), code),
        (code, &elided("[previous code here]"), code),
        (code, &elided("# the rest is new"), b"line 1\n# the rest is new\nend\n"),
        (code, &elided("    ..."), b"line 1\n    ...\nend\n"),
        (b"", &elided("// rest as before"), b"line 1\n// rest as before\nend\n"),
    ]);
}

#[test]
fn writes_keep_mode_and_links_and_leave_nothing_else() {
    let scene = Scene::new(|home| home.file("run.sh", "a").file("kept", "a"));
    scene.chmod("run.sh", 0o750);
    scene.chmod("kept", 0o444);
    scene.link("run.sh", "link");
    let [replaced, _, created, refused] = scene.run(
        &[],
        [
            write("link", "b\n"),
            patch("link", "b", "c"),
            write("x/y/z", "1\n2\n"),
            write("kept", "b"),
        ],
    );
    assert_eq!(replaced, "Replaced link (1 line).");
    assert_eq!(created, "Created x/y/z (2 lines).");
    holds(&refused, "read-only");
    assert_eq!([scene.read("run.sh"), scene.read("kept")], ["c\n", "a"]);
    let mode = scene.workspace().join("run.sh").metadata().unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o750);
    assert!(scene.workspace().join("link").is_symlink());
    assert_eq!(scene.workspace().read_dir().unwrap().count(), 4);
}

#[test]
fn a_file_is_read_in_pages_that_name_the_next() {
    let scene = Scene::new(|home| {
        home.file("long", numbers(5000)).file("dos", "\u{feff}a\r\nb\r\n").file("empty", "")
    });
    let page = |arguments: Value| call("read_file", arguments);
    let [first, some, last, past, dos, empty] = scene.run(
        &[],
        [
            read("long"),
            page(json!({"path": "long", "offset": "10", "limit": 2.0})),
            page(json!({"path": "long", "offset": -1})),
            page(json!({"path": "long", "offset": 9000})),
            call("cat", json!({"path": "dos"})),
            read("empty"),
        ],
    );
    let shown = first.lines().count() - 1;
    let end = format!("{shown}: line {shown}\n[cut at the token limit; go on with offset {shown}]");
    assert!(first.ends_with(&end), "{first}");
    assert_eq!(some, "11: line 11\n12: line 12\n[cut at the line limit; go on with offset 12]");
    assert_eq!(last, "5000: line 5000");
    holds(&past, "the file has 5000 lines");
    assert_eq!([dos, empty], ["1: a\n2: b", "[the file is empty]"]);
}

#[test]
fn what_is_not_a_text_file_is_refused_with_the_cause() {
    let scene = Scene::new(|home| home.file("dir/notes.txt", "").file("wide", b"a\0b\0c\0d\0"));
    scene.link("loop", "loop");
    let [_, pipe, written, searched, device, dir, wide, typo, cycle, huge] = scene.run(
        &[],
        [
            bash("mkfifo pipe"),
            read("pipe"),
            write("pipe", "x"),
            grep(json!({"pattern": "x", "path": "pipe"})),
            read("/dev/zero"),
            read("dir"),
            read("wide"),
            read("dir/note.txt"),
            read("loop"),
            read(&"x".repeat(50_000)),
        ],
    );
    for result in [pipe, written, searched, device] {
        holds(&result, "not a regular file");
    }
    holds(&dir, "is a directory");
    holds(&wide, "it is binary data");
    holds(&typo, "did you mean dir/notes.txt?");
    holds(&cycle, "cannot use the path loop");
    assert!(huge.len() < 41_000 && huge.contains("too long"), "{}", huge.len());
}

#[test]
fn a_picture_is_known_by_its_bytes() {
    let scene = Scene::new(|home| {
        home.file("plot", PIXEL)
            .file("a.png", "oops")
            .file("cut.gif", &PIXEL[..20])
            .file("stub.png", b"\x89PNG\r\n\x1a\n")
            .file("big.gif", [PIXEL, &vec![0; 4_000_000]].concat())
    });
    let [fake, cut, stub, big] =
        scene.run(&[], [read("a.png"), read("cut.gif"), read("stub.png"), read("big.gif")]);
    assert_eq!(fake, "1: oops");
    holds(&cut, "damaged");
    holds(&stub, "cannot read stub.png");
    holds(&big, "over the limit");
    lacks(&scene.model.requests().pop().unwrap().body, "image_url");

    let [picture] = scene.run(&[], [read("plot")]);
    holds(&picture, "plot is a picture (image/gif)");
    holds(&scene.model.requests().pop().unwrap().body, "data:image/gif;base64,R0lGODlh");
}

#[test]
fn a_giant_line_is_cut_between_characters() {
    let accents = "é".repeat(750_000);
    let scene = Scene::new(|home| home.file("one", format!("x{accents}needle{accents}\nnext\n")));
    let [found, shown, after, missed, printed] = scene.run(
        &[],
        [
            grep(json!({"pattern": "eedle"})),
            read("one"),
            call("read_file", json!({"path": "one", "offset": 1})),
            patch("one", "xéy", "z"),
            bash("cat one"),
        ],
    );
    assert!(found.len() < 400 && found.contains("éneedleé"), "{found}");
    holds(&shown, "é…\n[cut at the token limit, within a line");
    assert_eq!(after, "2: next");
    holds(&printed, "is omitted");
    for result in [found, shown, missed, printed] {
        assert!(result.len() < 41_000);
        lacks(&result, "\u{fffd}");
    }
}

#[test]
fn a_cut_never_shows_part_of_a_key_and_a_rewrite_never_loses_one() {
    let keys = format!("{KEY} ").repeat(5000);
    let scene = Scene::new(|home| {
        home.env("OPENAI_API_KEY", KEY).file("keys", &keys).file(".env", format!("K={KEY}\nN=1\n"))
    });
    let [found, shown, printed, settings, rewritten] = scene.run(
        &[],
        [
            grep(json!({"pattern": " ", "path": "keys"})),
            read("keys"),
            bash("cat keys"),
            read(".env"),
            write(".env", "K=[REDACTED:key]\nN=2\n"),
        ],
    );
    for result in [found, shown, printed, settings] {
        holds(&result, "[REDACTED:key]");
        lacks(&result, "sk-");
        lacks(&result, "bnm");
    }
    holds(&rewritten, "Replaced");
    assert_eq!(scene.read(".env"), format!("K={KEY}\nN=2\n"));
}

#[test]
fn grep_finds_lines_and_says_what_it_left_out() {
    let scene = Scene::new(|home| {
        home.file("a.py", "\u{feff}one\r\nTwo\r\nthree\r\n")
            .file("src/b.rs", "two\n")
            .file("many", numbers(300))
            .file(".gitignore", "*.log\n")
            .file("run.log", "error 7\n")
            .file("crashed.out", "\0\0\0\nfatal 9\n")
    });
    let [exact, loose, around, names, capped, ignored, included, damaged, invalid] = scene.run(
        &[],
        [
            grep(json!({"pattern": "^(one|two)$"})),
            grep(json!({"pattern": "two", "case_sensitive": "false", "glob": "*.py"})),
            grep(json!({"pattern": "Two", "path": "a.py", "context": 1})),
            grep(json!({"pattern": "line", "files_only": true})),
            grep(json!({"pattern": "line", "limit": 9999})),
            grep(json!({"pattern": "error"})),
            grep(json!({"pattern": "error", "include_ignored": true})),
            grep(json!({"pattern": "fatal", "path": "crashed.out"})),
            grep(json!({"pattern": "f("})),
        ],
    );
    let skipped = "\n[not searched: 1 ignored (run.log; set include_ignored to search them)]";
    let [exact, names] = [exact, names].map(|it| it.strip_suffix(skipped).unwrap().to_owned());
    assert_eq!(exact, "a.py:1: one\nsrc/b.rs:1: two");
    assert_eq!(loose, "a.py:2: Two");
    assert_eq!(around, "a.py-1- one\na.py:2: Two\na.py-3- three");
    assert_eq!(names, "many");
    holds(&capped, "many:200: line 200\n[only the first 200 hits");
    holds(&ignored, "set include_ignored");
    assert_eq!([included, damaged], ["run.log:1: error 7", "crashed.out:2: fatal 9"]);
    holds(&invalid, "not a valid regular expression");
}

#[test]
fn grep_gives_the_first_hits_of_many_files_in_order() {
    // The first file takes longest, so other threads finish theirs before it.
    let text =
        |number| format!("{}hit\nhit\n", "miss\n".repeat(if number == 0 { 200_000 } else { 1 }));
    let scene = Scene::new(|home| {
        (0..60).fold(home, |home, number| home.file(format!("{number:02}"), text(number)))
    });
    let [found, none] = scene
        .run(&[], [grep(json!({"pattern": "^h.*", "limit": 41})), grep(json!({"pattern": "z"}))]);
    let files: Vec<_> =
        found.lines().filter_map(|line| line.split_once(':')?.0.parse::<usize>().ok()).collect();
    assert_eq!(files, (0..41).map(|hit| hit / 2).collect::<Vec<_>>());
    holds(&found, "20:2: hit\n[only the first 41 hits");
    assert_eq!(none, "No matches in 60 files.");
}

#[test]
fn grep_heeds_ignore_files_at_every_level_and_passes_over_one_that_never_ends() {
    let scene = Scene::new(|home| {
        let files = ["a/in.log", "a/out.log", "a/out.txt", "b/in.txt", "b/out.log", "c/out.txt"];
        let home = home.file(".gitignore", "*.log\n/c/\n").file("a/.ignore", "*.txt\n!in.log\n");
        files.into_iter().fold(home, |home, name| home.file(name, "needle"))
    });
    let names = |path, glob| {
        grep(json!({"pattern": "needle", "path": path, "glob": glob, "files_only": true}))
    };
    let [_, all, below, asked] = scene.run(
        &[],
        [bash("mkfifo .ignore b/.gitignore"), names(".", ""), names("b", ""), names("b", "*.log")],
    );
    let [all, below, asked] =
        [&all, &below, &asked].map(|found| found.split("\n[not searched").next().unwrap());
    assert_eq!([all, below, asked], ["a/in.log\nb/in.txt", "b/in.txt", "b/out.log"]);
}

#[test]
fn grep_names_its_limit_on_a_line() {
    let scene = Scene::new(|home| home.file("line", vec![b'x'; 64_000_001]));
    let [result] = scene.run(&[], [grep(json!({"pattern": "y", "path": "line"}))]);
    holds(&result, "a line is over the limit of 64 MB");
}

#[test]
fn ls_sorts_and_is_bounded() {
    let scene = Scene::new(|home| {
        let home = home.file("b\nd fake", "").file(".a", "");
        (0..1100).fold(home, |home, number| home.file(format!("c/{number:04}"), ""))
    });
    let [root, crowded] = scene.run(&[], [call("ls", json!({})), call("ls", json!({"path": "c"}))]);
    assert!(root.ends_with(")\nf .a\nf b\\nd fake\nd c"), "{root}");
    assert!(crowded.ends_with("f 0999\n[the first 1000 of 1100 entries]"), "{crowded}");
}

#[test]
fn arguments_are_coerced_by_the_schema_or_refused_with_it() {
    let scene = Scene::empty();
    let [_, _, _, missing, list] = scene.run(
        &[],
        [
            call("write_file", json!(json!(r#"{"path":"a","content":"[1]"}"#).to_string())),
            call("write_file", json!("```json\n{\"path\":\"b\",\"content\":7}\n```")),
            call("write_file", json!({"path": "c", "content": {"k": true}})),
            call("write_file", json!({"path": "d"})),
            call("bash", json!({"command": ["touch", "d"]})),
        ],
    );
    assert_eq!(["a", "b", "c"].map(|name| scene.read(name)), ["[1]", "7", r#"{"k":true}"#]);
    for result in [missing, list] {
        assert!(result.starts_with("SCHEMA_MISMATCH") && result.contains("required"), "{result}");
    }
    assert!(!scene.has("d"));
}

#[test]
fn a_call_with_an_argument_that_its_tool_lacks_is_refused_before_anything_runs() {
    let scene = Scene::new(|home| home.file("result.csv", "kept").file("scratch/result.csv", ""));
    let [removed, appended, harmless] = scene.run(
        &[],
        [
            call("bash", json!({"command": "rm result.csv", "cwd": "scratch"})),
            call("write_file", json!({"path": "result.csv", "content": "more", "append": true})),
            call("read_file", json!({"path": "result.csv", "encoding": null})),
        ],
    );
    holds(&removed, "SCHEMA_MISMATCH: nothing was done, since there is no argument cwd");
    holds(&removed, r#""dir""#);
    holds(&appended, "there is no argument append");
    assert!(harmless.ends_with("\n1: kept"), "{harmless}");
    assert!(scene.has("scratch/result.csv"));
}

#[test]
fn an_edit_that_changes_no_byte_says_so() {
    let scene = Scene::new(|home| home.file("a", "x\r\ny\r\n"));
    let sed =
        |pattern, new| call("sed", json!({"path": "a", "pattern": pattern, "replacement": new}));
    let [patched, replaced, written, converted] = scene.run(
        &[],
        [patch("a", "x\r\ny", "x\ny"), sed("[x]", "x"), write("a", "x\ny\n"), sed(r"\r", "")],
    );
    for result in [patched, replaced, written] {
        assert!(
            result.starts_with("a is unchanged: ") && result.contains(r"pattern \r"),
            "{result}"
        );
    }
    holds(&converted, "Changed a in 2 places");
    assert_eq!(scene.read("a"), "x\ny\n");
}

#[test]
fn the_end_of_a_call_has_its_status_whatever_its_text_says() {
    let scene = Scene::configured("deny = ['touch']");
    let steps = [
        bash("echo '[exit status 1]'"),
        bash("exit 3"),
        bash("touch a"),
        call("ls", json!({"x": 1})),
    ];
    scene.run(&[], steps);
    let ends = scene.transcript().into_iter().filter(|event| event["event"] == "tool_call_end");
    assert_eq!(
        ends.map(|end| json!([end["status"], end["exit"]])).collect::<Value>(),
        json!([["succeeded", null], ["failed", {"code": 3}], ["refused", null], ["invalid", null]])
    );
}
