//! The grammar that keeps a tool call well formed, in the model's own format, once it has begun.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::template::{Opening, Template};
use crate::llama::Grammar;
use crate::llama::chat::{Applied, Parser, ToolChoice};
use crate::{Error, Request, Result, Tool};

/// The form of a reply that may call the request's tools, its parser and its grammar.
pub(super) fn prepare(
    template: &Template,
    request: &Request,
) -> Result<(Applied, Parser, Grammar)> {
    let opening = template.call_opening.as_ref();
    let opening = opening.ok_or_else(|| Error::Template("it has no format for tools".into()))?;
    let tools = one_for_each_name(request.next_calls.as_ref().unwrap_or(&request.tools));
    // One schema that no grammar can hold must not cost the use of every tool.
    prepare_for(template, request, opening, &tools).or_else(|_| {
        prepare_for(template, request, opening, &tools.iter().map(loosened).collect::<Vec<_>>())
    })
}

fn prepare_for(
    template: &Template,
    request: &Request,
    opening: &Opening,
    tools: &[Tool],
) -> Result<(Applied, Parser, Grammar)> {
    let markup = &template.markup;
    let compile = |gbnf: &str, triggers: &[String]| {
        Grammar::new(Arc::clone(markup.model()), gbnf, triggers).map_err(Error::Schema)
    };
    let (form, parser) = template.reply_form(request, tools, ToolChoice::Auto)?;
    if !form.grammar.is_empty() {
        let words = form.trigger_words.iter().map(|word| literal_pattern(word.trim_end()));
        let triggers: Vec<_> = words.chain(form.trigger_patterns.clone()).collect();
        let grammar = compile(&form.grammar, &triggers)?;
        return Ok((form, parser, grammar));
    }

    // A call is bare JSON, as in Llama 3. The grammar of a whole turn binds if the turn starts as a call does.
    let (required, _) = template.reply_form(request, tools, ToolChoice::Required)?;
    let start = literal_pattern(&(form.generation_prompt.clone() + &markup.spell(&opening.direct)));
    let mut grammar = compile(&required.grammar, &[format!("^{start}")])?;
    for token in markup.tokenize(&form.generation_prompt) {
        grammar.accept(token);
    }
    Ok((form, parser, grammar))
}

fn literal_pattern(text: &str) -> String {
    let escaped = |c| ["\\".chars().find(|_| r"\^$.|?*+()[]{}".contains(c)), Some(c)];
    text.chars().flat_map(escaped).flatten().collect()
}

/// A template's grammar has one rule for a name, so forms of one tool become a form that covers them all.
fn one_for_each_name(tools: &[Tool]) -> Vec<Tool> {
    let mut merged: Vec<Tool> = Vec::new();
    for tool in tools {
        let Some(earlier) = merged.iter_mut().find(|earlier| earlier.name == tool.name) else {
            merged.push(tool.clone());
            continue;
        };
        let mut all = properties(earlier);
        for (name, schema) in properties(tool) {
            let known = all.entry(name).or_insert_with(|| schema.clone());
            if *known != schema {
                *known = json!({"anyOf": [known, schema]});
            }
        }
        let mut always = required(earlier);
        always.retain(|name| required(tool).contains(name));
        earlier.parameters = object_schema(all, always);
    }
    merged
}

/// The tool with only the names and types of its arguments.
fn loosened(tool: &Tool) -> Tool {
    let mut properties = properties(tool);
    for schema in properties.values_mut() {
        *schema = schema.get("type").map_or(json!({}), |kind| json!({"type": kind}));
    }
    Tool { parameters: object_schema(properties, required(tool)), ..tool.clone() }
}

fn properties(tool: &Tool) -> Map<String, Value> {
    tool.parameters["properties"].as_object().cloned().unwrap_or_default()
}

fn required(tool: &Tool) -> Vec<Value> {
    tool.parameters["required"].as_array().cloned().unwrap_or_default()
}

fn object_schema(properties: Map<String, Value>, required: Vec<Value>) -> Value {
    json!({"type": "object", "properties": properties, "required": required})
}
