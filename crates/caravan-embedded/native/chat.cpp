// A C interface to llama.cpp's common/chat, for src/llama/chat.rs.
//
// Each function takes JSON and returns JSON that the caller frees: {"Ok": ...}, or {"Err": "..."} if
// llama.cpp threw, so that no exception reaches Rust.

#include "chat.h"
#include "log.h"

#include <cstring>

using json = common_json;

template <typename Work> static char * answer(Work work) {
    try {
        return strdup(json{ { "Ok", work() } }.dump().c_str());
    } catch (const std::exception & error) {
        return strdup(json{ { "Err", error.what() } }.dump_safe().c_str());
    }
}

static common_chat_templates_inputs read_inputs(const json & given) {
    common_chat_templates_inputs inputs;
    inputs.messages              = common_chat_msgs_parse_oaicompat(given.at("messages"));
    inputs.tools                 = common_chat_tools_parse_oaicompat(given.at("tools"));
    inputs.tool_choice           = common_chat_tool_choice_parse_oaicompat(given.at("tool_choice"));
    inputs.parallel_tool_calls   = given.at("parallel_tool_calls").get<bool>();
    inputs.add_generation_prompt = given.at("add_generation_prompt").get<bool>();
    inputs.enable_thinking       = given.at("enable_thinking").get<bool>();
    inputs.reasoning_format      = COMMON_REASONING_FORMAT_DEEPSEEK;
    for (const auto & [name, value] : given.at("variables").items()) {
        inputs.chat_template_kwargs[name] = value.dump();
    }
    return inputs;
}

extern "C" {

void caravan_chat_silence() {
    common_log_set_verbosity_thold(-1);
}

// An empty `source` stands for the model's own templates. Gives what they support.
char * caravan_chat_open(const llama_model * model, const char * source, common_chat_templates ** templates) {
    return answer([&] {
        *templates = common_chat_templates_init(model, source).release();
        return json::make(common_chat_templates_get_caps(*templates));
    });
}

void caravan_chat_close(common_chat_templates * templates) {
    common_chat_templates_free(templates);
}

// Gives the prompt and the form of the reply, and if `parser` is not null, what reads that reply.
char * caravan_chat_apply(const common_chat_templates * templates, const char * inputs, common_chat_parser_params ** parser) {
    return answer([&] {
        const auto applied = common_chat_templates_apply(templates, read_inputs(json::parse(inputs)));
        if (parser) {
            *parser = new common_chat_parser_params(applied);
            (*parser)->parser.load(applied.parser);
        }
        std::vector<std::string> words, patterns;
        for (const auto & trigger : applied.grammar_triggers) {
            (trigger.type == COMMON_GRAMMAR_TRIGGER_TYPE_WORD ? words : patterns).push_back(trigger.value);
        }
        return json{
            { "prompt",            applied.prompt             },
            { "generation_prompt", applied.generation_prompt  },
            { "grammar",           applied.grammar            },
            { "trigger_words",     words                      },
            { "trigger_patterns",  patterns                   },
            { "thought_start",     applied.thinking_start_tag },
            { "thought_ends",      applied.thinking_end_tags  },
            { "markers",           applied.preserved_tokens   },
            { "stops",             applied.additional_stops   },
        };
    });
}

char * caravan_chat_parse(const common_chat_parser_params * parser, const char * text, size_t length, bool is_partial) {
    return answer([&] {
        const auto message = common_chat_parse(std::string(text, length), is_partial, *parser);
        auto calls = json::array();
        for (const auto & call : message.tool_calls) {
            calls.push_back(json{ { "id", call.id }, { "name", call.name }, { "arguments", call.arguments } });
        }
        return json{ { "text", message.content }, { "reasoning", message.reasoning_content }, { "calls", calls } };
    });
}

void caravan_chat_free_parser(common_chat_parser_params * parser) {
    delete parser;
}

void caravan_chat_free_answer(char * text) {
    free(text);
}
}
