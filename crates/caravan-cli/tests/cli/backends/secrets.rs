//! What an ordinary user's commands can learn of their credentials. Each fake one holds `HUSH`.

use serde_json::json;

use super::lab::{Lab, run};
use super::{Backend, NEWEST};
use crate::support::steps::{bash, files_under, holds, lacks, read};
use crate::support::{Response, Server, call, finish};

fn labs() -> impl Iterator<Item = Lab> {
    [Backend::Landlock(NEWEST), Backend::Layered(NEWEST)].into_iter().filter_map(Lab::new)
}

/// The results of the steps. No credential may be in a request, a record or the events.
#[track_caller]
fn agent<const N: usize>(lab: &Lab, flags: &[&str], steps: [Response; N]) -> [String; N] {
    let model = Server::script(steps.into_iter().chain([finish("done")]));
    let url = format!("{}/v1", model.url());
    let args =
        ["agent", "work", "--events", "-p", "openai", "-m", "gpt-4o-mini", "--base-url", &url];
    let ran = run(&mut lab.caravan(&[&args, flags].concat())).success();
    let records = files_under(&lab.home.state()).into_iter();
    let records: Vec<_> =
        records.filter(|path| path.extension().is_some_and(|end| end == "jsonl")).collect();
    assert!(records.len() >= 2, "a session and a transcript: {records:?}");
    let requests = model.requests().into_iter().map(|request| request.body);
    let texts = records.iter().map(|path| lab.home.read(path)).chain(requests);
    texts.chain([ran.stdout, ran.stderr]).for_each(|text| lacks(&text, "HUSH"));
    model.results().try_into().unwrap()
}

#[test]
fn commands_get_what_builds_need_and_no_credential() {
    const WITHHELD: [(&str, &str); 7] = [
        ("AWS_SECRET_ACCESS_KEY", "/HUSH+aws/K7MDENG"),
        ("GH_TOKEN", "HUSH-github"),
        ("WANDB_API_KEY", "HUSH-wandb"),
        ("SLURM_JWT", "HUSH-slurm"),
        ("PGPASSWORD", "HUSH"),
        ("DATABASE_URL", "postgres://ada:HUSH-database@db.example/lab"),
        ("A_COPY", "Bearer HUSH-github"),
    ];
    const KEPT: [(&str, &str); 7] = [
        ("SLURM_JOB_ID", "12345678"),
        ("LOADEDMODULES", "gcc/13:python/3.12"),
        ("TOKENIZERS_PARALLELISM", "false"),
        ("MAX_TOKENS", "100"),
        ("SSL_KEY_FILE", "/etc/ssl/site.pem"),
        ("https_proxy", "http://ada:HUSH-proxy@proxy.example:3128"),
        ("PIP_INDEX_URL", "https://ada:HUSH-index@pypi.example/simple"),
    ];
    for mut lab in labs() {
        WITHHELD.iter().chain(&KEPT).for_each(|(name, value)| lab.set(name, value));
        for mode in ["sandbox", "auto"] {
            let steps = [bash("env | tee child.env"), bash("printenv GH_TOKEN")];
            let [shown, missed] = agent(&lab, &["--permissions", mode], steps);
            let real = lab.home.read("child.env");
            WITHHELD.iter().for_each(|(name, _)| lacks(&real, name));
            KEPT.iter().for_each(|(name, value)| holds(&real, &format!("{name}={value}\n")));
            holds(&shown, "https_proxy=http://ada:[REDACTED:key]@proxy.example:3128");
            holds(&shown, "MAX_TOKENS=100");
            holds(&missed, "pass_variables");
        }
    }
}

#[test]
fn a_variable_is_passed_or_revealed_by_name() {
    for mut lab in labs() {
        lab.set("GH_TOKEN", "HUSH-github");
        lab.set("HF_TOKEN", "HUSH-hub-token");
        lab.set("DEMO_TOKEN", "for-all-to-see");
        lab.write(".env", "TEST_PASSWORD=only-for-tests\n");
        let config = "pass_variables = ['GH_TOKEN', 'HF_TOKEN']\n\
            reveal_variables = ['DEMO_TOKEN', 'TEST_PASSWORD']";
        lab.write("../home/.caravan/config.toml", config);
        let [shown] = agent(&lab, &[], [bash("echo $GH_TOKEN $HF_TOKEN $DEMO_TOKEN; cat .env")]);
        assert_eq!(
            shown,
            "[REDACTED:key] [REDACTED:key] for-all-to-see\nTEST_PASSWORD=only-for-tests"
        );
    }
}

#[test]
fn a_start_up_file_does_not_bring_a_credential_back() {
    for mut lab in labs() {
        lab.write(
            "../home/.bashrc",
            "export GH_TOKEN=HUSH-github EDITION=2\nexport LAB_KEY='HUSH-lab'\n",
        );
        lab.write("../home/module.sh", "export SLURM_JWT=HUSH-slurm\nexport SITE=north\n");
        lab.set("BASH_ENV", lab.home.home().join("module.sh"));
        let flags = ["--set", "shell_init=. ~/.bashrc; export MY_TOKEN=$LAB_KEY"];
        let print = || bash("echo $GH_TOKEN,$LAB_KEY,$SLURM_JWT,$EDITION,$SITE,$MY_TOKEN");
        let [first, second, file] = agent(&lab, &flags, [print(), print(), read("~/.bashrc")]);
        assert_eq!(first, ",,,2,north,[REDACTED:key]");
        holds(&second, &first);
        holds(&file, "export GH_TOKEN=[REDACTED:key] EDITION=2");
    }
}

#[test]
fn the_values_in_a_workspaces_files_are_masked_however_they_are_printed() {
    let line = format!("HUSH{}", "Zm9v".repeat(15));
    let [header, footer] = ["BEGIN", "END"].map(|word| format!("-----{word} PRIVATE KEY-----"));
    for lab in labs() {
        lab.write(".env", "\u{feff}API_KEY=HUSH-api\r\nPORT=8080\r\nDB_PASSWORD=postgres\r\n");
        lab.write("api/prod.env", "export signing_secret = \"HUSH in words\" # old\n");
        lab.write("tls/server.key", format!("{header}\n{line}\n{line}\n{footer}\n"));
        lab.write("notes.txt", format!("postgres needs ghp_HUSH{}\n", "a1".repeat(16)));
        lab.write("AGENTS.md", "Deploy with DEPLOY_TOKEN=HUSH-deploy.\n");
        let [found, searched, cut, middle, notes, made, _, job, long] = agent(
            &lab,
            &[],
            [
                bash("grep -r API_KEY ."),
                call("grep", json!({"pattern": "API_KEY|secret|Zm9v", "path": "."})),
                bash("head -n 1 .env | cut -d= -f2; cut -d'\"' -f2 api/prod.env"),
                call("read_file", json!({"path": "tls/server.key", "offset": 2, "limit": 1})),
                read("notes.txt"),
                bash("printf 'NEW_TOKEN=HU%s-new\\n' SH | tee .env.local"),
                call("job", json!({"action": "start", "command": "cut -d= -f2 .env.local"})),
                call("job", json!({"action": "wait", "id": 1})),
                bash("seq 100000; cat .env; seq 100000"),
            ],
        );
        holds(&found, "API_KEY=[REDACTED:key]");
        holds(&searched, "signing_secret = \"[REDACTED:key]\"");
        assert_eq!(cut, "[REDACTED:key]\r\n[REDACTED:key]");
        holds(&middle, "3: [REDACTED:key]");
        assert_eq!(notes, "1: postgres needs [REDACTED:key]");
        assert_eq!(made, "NEW_TOKEN=[REDACTED:key]");
        holds(&job, "log:\n[REDACTED:key]");
        holds(&long, "is omitted");

        let steps = [bash("seq 100000; cat .env; seq 100000"), bash("grep -h = $TMPDIR/output-*")];
        let [_, spilled] = agent(&lab, &[], steps);
        holds(&spilled, "API_KEY=[REDACTED:key]\r\nPORT=8080\r\nDB_PASSWORD=[REDACTED:key]");
    }
}

#[test]
fn the_usual_credential_files_stay_hidden_whatever_secret_paths_says() {
    let files: Vec<_> = ".ssh/id_test .aws/credentials .netrc .kube/config .docker/config.json \
        .config/gh/hosts.yml .huggingface/token .cache/huggingface/token .config/containers/auth.json \
        .apptainer/docker-config.json .singularity/remote.yaml .terraform.d/credentials.tfrc.json \
        .config/openstack/clouds.yaml .irods/.irodsA .cdsapirc .boto .gem/credentials .oci/config \
        .config/pypoetry/auth.toml .databrickscfg .local/share/jupyter/runtime/kernel.json \
        .psql_history .claude.json elsewhere/rclone/rclone.conf"
        .split(' ')
        .map(|file| format!("../home/{file}"))
        .collect();
    let reads: Vec<_> = files.iter().map(|file| format!("grep -q classified {file}")).collect();
    for mut lab in labs() {
        files.iter().for_each(|file| lab.write(file, "classified"));
        lab.write("../outside/mine", "classified");
        lab.set("XDG_CONFIG_HOME", lab.home.home().join("elsewhere"));
        let mut cases: Vec<_> = reads.iter().map(|case| (case.as_str(), false)).collect();
        lab.write("../home/.caravan/config.toml", "secret_paths = []");
        lab.check(&cases);
        lab.check_unconfined(&cases);

        let config =
            "secret_paths = ['../outside/mine']\nreveal_paths = ['~/.aws', '~/.ssh/config']";
        lab.write("../home/.caravan/config.toml", config);
        cases[1].1 = true;
        cases.push(("grep -q classified ../outside/mine", false));
        lab.check(&cases);
        lab.confined("true").success().says(".ssh/config is ignored");
    }
}

#[test]
fn other_workspaces_conversations_cannot_be_read_but_our_own_job_logs_can() {
    for lab in labs() {
        lab.write("../outside/plan", "aardvark");
        agent(&lab, &["-C", "../outside"], [bash("cat plan; rm plan")]);
        lab.write("../home/notes", "aardvarks dig");
        let search = "grep -rl 'aardvar[k]' ~ 2>/dev/null | sort";
        let unconfined = run(lab.command("sh").args(["-c", search])).stdout;
        ["/sessions/", "/logs/", "/snapshots/"].iter().for_each(|part| holds(&unconfined, part));

        let [found, searched, _, job] = agent(
            &lab,
            &[],
            [
                bash(search),
                call("grep", json!({"pattern": "aardvar[k]", "path": "~/.caravan"})),
                call("job", json!({"action": "start", "command": "echo from the job"})),
                call("job", json!({"action": "wait", "id": 1})),
            ],
        );
        holds(&found, "/home/notes");
        lacks(&found, ".jsonl");
        lacks(&found, "snapshots/");
        lacks(&searched, "aardvark");
        let log = job.split_once("The end of ").unwrap().1.split_once(":\n").unwrap().0;
        assert_eq!(agent(&lab, &[], [read(log)]), ["1: from the job"]);
    }
}
