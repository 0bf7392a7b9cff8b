//! The queries that a small model is offered, in the wording of its worked examples.

use serde_json::{Value, json};

use crate::message::ToolSpec;

/// The query for a figure of a column. `from` is a file, perhaps with its `WHERE`.
pub(super) fn select(figure: &str, column: &str, from: &str) -> String {
    match figure {
        "count" => format!("SELECT count(*) FROM {from}"),
        "first" => format!("SELECT * FROM {from} LIMIT 1"),
        "last" => format!("SELECT * FROM {from} ORDER BY rowid DESC LIMIT 1"),
        "count_distinct" => format!("SELECT count(DISTINCT {column}) FROM {from}"),
        // More than one, so that a tie shows.
        "most_common" => {
            format!("SELECT {column}, count(*) FROM {from} GROUP BY 1 ORDER BY 2 DESC LIMIT 3")
        }
        "sum" => format!("SELECT sum({column}) FROM {from}"),
        "average" => format!("SELECT avg({column}) FROM {from}"),
        "max" | "min" => format!("SELECT {figure}({column}), * FROM {from}"),
        _ => format!("SELECT * FROM {from}"),
    }
}

/// The schema of any query on one of `paths`. That of a folder ends in `/`, or is `.`.
pub(super) fn any_on(paths: &[&str]) -> Value {
    let alternatives = paths.iter().map(|path| {
        // `regex::escape` escapes more than the grammars of some servers take.
        let escaped = path
            .trim_end_matches('/')
            .replace('\'', "''")
            .chars()
            .fold(String::new(), |text, c| {
                format!("{text}{}{c}", if r"\^$.|?*+()[]{}".contains(c) { r"\" } else { "" })
            });
        if path.ends_with('/') || *path == "." { format!("{escaped}(/[^'\"]*)?") } else { escaped }
    });
    let files = alternatives.collect::<Vec<_>>().join("|");
    json!({"type": "string", "pattern": format!("^SELECT [^'\"]+ FROM '({files})'[^\"]*$")})
}

/// `sql` with this schema for its query. It saves to one of `to`, or with none, only answers.
pub(super) fn form(sql: &ToolSpec, query: Value, to: &[&str]) -> ToolSpec {
    let mut form = sql.clone();
    form.parameters["properties"] = json!({"query": query});
    if !to.is_empty() {
        form.parameters["properties"]["to"] = json!({"enum": to});
        form.parameters["required"] = json!(["query", "to"]);
    }
    form
}
