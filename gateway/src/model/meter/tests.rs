use aws_smithy_eventstream::frame::write_message_to;
use aws_smithy_types::event_stream::Message;
use base64::prelude::{BASE64_STANDARD, Engine};
use proptest::prelude::*;
use serde_json::json;

use super::*;

const EVENTS: &str = "text/event-stream; charset=utf-8";
const FRAMES: &str = "application/vnd.amazon.eventstream";
const START: &str = "event: message_start\r\ndata: {\"type\":\"message_start\",\"message\":{\"usage\":{\"input_tokens\":7,\"output_tokens\":1,\"cache_read_input_tokens\":90}}}\r\n\r\n\
    data:{\"type\":\"content_block_delta\",\"delta\":{\"text\":\"twelve bytes\"}}\n\n";
const END: &str = "data: {\"type\":\"message_delta\",\"usage\":{\"output_tokens\":2}}\n\n";

/// Returns the input, the output and the cached tokens, which must be the same however the answer is split.
fn total(provider: Provider, content_type: &str, answer: impl AsRef<[u8]>) -> (u64, u64, u64) {
    let [one, seven, whole] = [1, 7, usize::MAX].map(|piece| {
        let mut meter = Meter::new(provider, content_type);
        answer.as_ref().chunks(piece).find_map(|chunk| meter.read(chunk));
        meter.total(300)
    });
    assert_eq!([one, seven], [whole; 2]);
    (whole.input, whole.output, whole.cache_read)
}

fn frames(events: &[Value]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for event in events {
        let payload = json!({"bytes": BASE64_STANDARD.encode(event.to_string()), "p": "abc"}).to_string();
        write_message_to(&Message::new(payload), &mut bytes).unwrap();
    }
    bytes
}

#[test]
fn the_figures_are_the_answers_own_however_it_is_split_and_an_estimate_where_it_has_none() {
    let total = |content_type, answer: &str| total(Provider::Anthropic, content_type, answer);
    assert_eq!(total(EVENTS, &format!("{START}{END}")), (7, 2, 90));
    assert_eq!(total(EVENTS, START), (7, 4, 90));
    assert_eq!(total("", "{\n\"usage\": {\"input_tokens\": 5, \"output_tokens\": 6}}"), (5, 6, 0));
    let steps = r#"{"usage": {"input_tokens": 2, "output_tokens": 1, "iterations": [{"input_tokens": 9}, {"input_tokens": 2}]}}"#;
    assert_eq!(total("", steps), (11, 1, 0));
    assert_eq!(total("", "no figures.."), (100, 4, 0));
}

#[test]
fn bedrocks_own_counts_apply_and_a_damaged_stream_is_not_free() {
    let start =
        json!({"type": "message_start", "message": {"usage": {"input_tokens": 7, "output_tokens": 1}}});
    let metrics = json!({"inputTokenCount": 7, "outputTokenCount": 126, "cacheReadInputTokenCount": 900});
    let mut stream =
        frames(&[start, json!({"type": "message_stop", "amazon-bedrock-invocationMetrics": metrics})]);
    assert_eq!(total(Provider::Bedrock, FRAMES, &stream), (7, 126, 900));
    stream[20] ^= 1;
    assert_eq!(total(Provider::Bedrock, FRAMES, &stream), (100, stream.len().div_ceil(3) as u64, 0));
}

#[test]
fn cached_tokens_are_taken_out_of_a_responses_input_and_its_reasoning_is_counted_once() {
    let usage = json!({
        "input_tokens": 1000, "input_tokens_details": {"cached_tokens": 900, "cache_write_tokens": 60},
        "output_tokens": 50, "output_tokens_details": {"reasoning_tokens": 30},
    });
    let ending = |kind: &str, usage: &Value| {
        format!("data: {}\n\n", json!({"type": kind, "response": {"usage": usage}}))
    };
    assert_eq!(total(Provider::OpenAI, EVENTS, ending("response.completed", &usage)), (40, 50, 900));
    assert_eq!(total(Provider::OpenAI, EVENTS, ending("response.incomplete", &usage)), (40, 50, 900));
    assert_eq!(
        total(Provider::OpenAI, "application/json", json!({"usage": usage}).to_string()),
        (40, 50, 900)
    );
    assert_eq!(total(Provider::OpenAI, EVENTS, ending("response.failed", &Value::Null)), (0, 0, 0));
    let cut_off = "data: {\"type\": \"response.output_text.delta\", \"delta\": \"twelve bytes\"}\n\n";
    assert_eq!(total(Provider::OpenAI, EVENTS, cut_off), (100, 4, 0));
}

#[test]
fn a_web_search_is_counted_once_even_if_its_stream_is_cut_off() {
    let (search, message) = (json!({"type": "web_search_call"}), json!({"type": "message"}));
    let done =
        |item: &Value| format!("data: {}\n\n", json!({"type": "response.output_item.done", "item": item}));
    let (items, response) = (done(&search) + &done(&message), json!({"output": [search, message]}));
    let completed = format!("data: {}\n\n", json!({"type": "response.completed", "response": response}));
    for (content_type, answer, searches) in [
        (EVENTS, format!("{items}{completed}"), 1),
        (EVENTS, items, 1),
        ("application/json", response.to_string(), 1),
        (EVENTS, done(&message), 0),
    ] {
        let mut meter = Meter::new(Provider::OpenAI, content_type);
        meter.read(answer.as_bytes());
        assert_eq!(meter.total(0).web_searches, searches, "{answer}");
    }
}

#[test]
fn an_error_in_place_of_an_answer_is_free_and_one_after_an_answer_is_not() {
    let error = "data: {\"type\": \"error\"}\n\n";
    assert_eq!(
        [Provider::Anthropic, Provider::OpenAI].map(|provider| total(provider, EVENTS, error)),
        [(0, 0, 0); 2]
    );
    let mut throttled = Vec::new();
    write_message_to(&Message::new(r#"{"message": "Too many requests"}"#), &mut throttled).unwrap();
    assert_eq!(total(Provider::Bedrock, FRAMES, throttled), (0, 0, 0));
    assert_eq!(
        total(Provider::OpenAI, EVENTS, format!("data: {{\"delta\": \"text\"}}\n\n{error}")),
        (100, 2, 0)
    );
}

#[test]
fn the_end_of_the_last_event_is_found_even_if_more_follows_it() {
    let last = "data: {\"type\": \"response.completed\"}\n";
    let read = Meter::new(Provider::OpenAI, EVENTS).read(format!("{last}\ndata: [DONE]\n\n").as_bytes());
    assert_eq!(read, Some(last.len()));
}

proptest! {
    #[test]
    fn no_bytes_make_a_meter_fail_or_depend_on_how_they_arrive(
        length in 0_u32..64,
        noise in prop::collection::vec(any::<u8>(), 0..96),
    ) {
        let stream = [frames(&[json!({"type": "ping"})]), length.to_be_bytes().into(), noise].concat();
        prop_assert_eq!(total(Provider::Bedrock, FRAMES, &stream).0, 100);
        prop_assert_eq!(total(Provider::OpenAI, EVENTS, &stream).0, 100);
    }
}
