use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// Random-looking text. Keys are put together here, so that no scanner takes this file for a leak.
fn noise(length: usize) -> String {
    "q7Zr2LmX9vB4tK8wN3cY6hJ5dF1gS0pA".chars().cycle().take(length).collect()
}

fn redact(text: &str) -> String {
    Secrets::default().redact(text.to_owned())
}

#[test]
fn a_key_is_known_by_its_format() {
    let keys = [
        format!("sk-proj-{}_{}", noise(70), noise(60)),
        format!("sk-ant-api03-{}", noise(95)),
        format!("sk-{}", "0123456789abcdef".repeat(2)),
        format!("ghp_{}", noise(36)),
        format!("github_pat_{}_{}", noise(22), noise(59)),
        format!("glpat-{}", noise(20)),
        format!("hf_{}", noise(34)),
        format!("AKIA{}", noise(16).to_uppercase()),
        format!("AIza{}", noise(35)),
        format!("ya29.{}", noise(90)),
        format!("xoxb-1234567890-1234567890-{}", noise(24)),
        format!("eyJ{}.eyJ{}.{}", noise(17), noise(40), noise(43)),
    ];
    for key in keys {
        for text in ["@", "use @.", "-@\n", "{\"a\":\"x\\n@\"}", "é@é", "https://h/?x=@&y=1"] {
            assert_eq!(redact(&text.replace('@', &key)), text.replace('@', MARKER));
        }
    }
}

#[test]
fn every_prefix_is_reached() {
    for (prefix, least) in formats::PREFIXES {
        assert_eq!(redact(&format!("{prefix}{}", noise(*least))), MARKER, "{prefix}");
    }
}

#[test]
fn a_value_is_known_by_its_name_or_its_place() {
    let random = noise(32);
    let cases = [
        ("DB_PASSWORD=§\nPORT=1", "hunter"),
        ("./a/.env:3:export SLURM_JWT='§' # mine", "a b c"),
        ("-WANDB_API_KEY=§\r\n", "0123456789abcdef0123456789abcdef01234567"),
        ("declare -x PGPASSWORD=\"§\"", "p&ss;w(rd"),
        ("A=1\0AWS_SECRET_ACCESS_KEY=§\0B=2", "/Jalr+UtnFEMI/K7MDENG/bPxRfiCY"),
        ("STRIPE_KEY=§", &random),
        ("aws_secret_access_key = §", &random),
        ("{\"clientSecret\": \"§\", \"n\": 1}", &random),
        ("{\\\"api_key\\\": \\\"§\\\"}", &random),
        ("os.environ[\"HF_TOKEN\"] = \"§\"", &random),
        ("  password: §\n", "hunter2024"),
        ("<password>§</password>", "hunter2024"),
        ("login --token § --quiet", &random),
        ("curl -H 'Authorization: Bearer §' h", &random),
        ("https://h/a?access_token=§&b=2", &random),
        ("https_proxy=http://ada:§@proxy:3128", "p@w"),
        ("origin https://§@host/a.git (fetch)", &random),
    ];
    for (text, value) in cases {
        assert_eq!(redact(&text.replace('§', value)), text.replace('§', MARKER));
    }
}

#[test]
fn a_private_key_is_masked_from_either_end() {
    let [header, footer] = ["BEGIN", "END"].map(|word| format!("-----{word} RSA PRIVATE KEY-----"));
    let (line, last) = (noise(64), "Zm9vYmE=");
    let lines = [&*header, &line, &line, last, &footer];
    for part in [&lines[..], &lines[..3], &lines[2..]] {
        for separator in ["\n", "\r\n", "\\n", " ", "\n12: ", "\n-"] {
            let text = part.join(separator);
            assert_eq!(redact(&text), text.replace(&line, MARKER).replace(last, MARKER));
        }
    }
    let public = lines.join("\n").replace("RSA PRIVATE", "PUBLIC");
    assert_eq!(redact(&public), public);
}

#[test]
fn variables_are_told_from_settings() {
    let holds = |pair: &str| {
        let (name, value) = pair.split_once('=').unwrap();
        Secrets::default().add_variable(name, value)
    };
    let credentials = "GH_TOKEN=abc MY_KEY=abc DB_PASS=abc MYSQL_PWD=abc API_KEY_2=abc \
        npm_config__authToken=abc SECRET_KEY_BASE=a1b2c3d4e5 SLACK_WEBHOOK_URL=https://h/a \
        DATABASE_URL=postgres://u:pw@h/db";
    let settings = "PWD=/a SSH_AUTH_SOCK=/tmp/a TOKENIZERS_PARALLELISM=false MAX_TOKENS=100000 \
        TOKEN_BUDGET=100000000 HF_HUB_DISABLE_IMPLICIT_TOKEN=1 GIT_CONFIG_KEY_0=user.name \
        GOOGLE_APPLICATION_CREDENTIALS=/home/a/k.json KRB5CCNAME=KEYRING:persistent:1 EOS_TOKEN=end \
        GIT_AUTHOR_NAME=Ada GIT_ASKPASS=helper SLURM_JOB_ID=12345678 LM_LICENSE_FILE=27000@host \
        TOKEN_URL=https://h/token JWT_ALGORITHM=HS256";
    credentials.split(' ').for_each(|pair| assert!(holds(pair), "{pair}"));
    settings.split(' ').for_each(|pair| assert!(!holds(pair), "{pair}"));
}

#[test]
fn a_marker_is_restored_only_where_it_can_mean_one_value() {
    let file = "A_TOKEN=first1\nN=1\n[x]\npassword = \"second22\"\n[y]\npassword = \"third333\"\n";
    let restore = |text: &str| Secrets::default().restore(&text.replace('§', MARKER), file);
    assert_eq!(restore("N=2\n# A_TOKEN=§\n").unwrap(), "N=2\n# A_TOKEN=first1\n");
    assert_eq!(restore("TOKEN=§\nN=1").unwrap(), "TOKEN=first1\nN=1");
    assert_eq!(restore("N=1\nB_TOKEN=§").unwrap_err(), "B_TOKEN=");
    assert_eq!(restore("password = \"§\"").unwrap_err(), "password = \"");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 2000, ..ProptestConfig::default() })]

    #[test]
    fn any_text_is_masked_without_a_panic_and_restored_whole_or_not_at_all(
        parts in prop::collection::vec(prop::sample::select(vec![
            "API_KEY", "password", "=", ":", " ", "\n", "\"", "'", "\\", "é", "://", "@", "sk-", "eyJ", ".",
            "-----", "BEGIN PRIVATE KEY", "END PRIVATE KEY", "--", "<", ">", "Bearer ", "known-value",
            "q7Zr2LmX9vB4tK8wN3cY6hJ5dF1gS0pAq7Zr2LmX9",
        ]), 0..24),
    ) {
        let (secrets, text) = (Secrets::default(), parts.concat());
        secrets.add("known-value");
        let shown = secrets.redact(text.clone());
        prop_assert!(!shown.contains("known-value"));
        if let Ok(restored) = secrets.restore(&shown, &text) {
            prop_assert_eq!(restored, text.clone());
        }
        secrets.add_file(&text);
    }
}
