//! Holds the GitHub double, and Hangar's requests to it, to GitHub's published OpenAPI description.
//!
//! The double writes only the fields that matter to a test. This layer checks each of them, and takes the other fields
//! from GitHub's own example. Those are not checked, since several of the examples break their own schemas.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex};

use axum::body::{Body, to_bytes};
use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use hangar_tests::setting;
use serde_json::{Value, json};

use super::github::error;

static DESCRIPTION: LazyLock<Value> = LazyLock::new(|| published("openapi.json"));

/// Marks a response that a test injects, such as a proxy's error, which the description need not list.
#[derive(Clone)]
pub struct Injected;

pub fn published(file: &str) -> Value {
    serde_json::from_slice(&std::fs::read(format!("{}/{file}", setting("GITHUB_DESCRIPTIONS"))).unwrap())
        .unwrap()
}

/// A breach becomes a 400, which ends the gateway's task at once and so fails the test.
pub async fn enforce(request: Request, next: Next) -> Response {
    exchange(request, next).await.unwrap_or_else(|breach| {
        eprintln!("GitHub's description is breached: {breach}");
        error(400, &breach)
    })
}

async fn exchange(request: Request, next: Next) -> Result<Response, String> {
    let (parts, body) = request.into_parts();
    let operation = operation(parts.method.as_str(), parts.uri.path().trim_start_matches("/api/v3"))?;
    let url = reqwest::Url::parse(&format!("http://github.invalid{}", parts.uri)).unwrap();
    let declared = Vec::from_iter(operation["parameters"].as_array().into_iter().flatten().map(resolve));
    if let Some((name, _)) =
        url.query_pairs().find(|(name, _)| !declared.iter().any(|one| one["name"] == **name))
    {
        return Err(format!("{url} has the unknown parameter {name}"));
    }
    let body = to_bytes(body, usize::MAX).await.unwrap();
    if let Ok(sent) = serde_json::from_slice(&body) {
        let schema = &operation["requestBody"]["content"]["application/json"]["schema"];
        declares_all(schema, &sent).and_then(|()| validate(schema, &sent, Fields::All))?;
    }

    let response = next.run(Request::from_parts(parts, Body::from(body))).await;
    let status = response.status();
    // Any route can refuse a credential, and few of them say so.
    if response.extensions().get::<Injected>().is_some()
        || [StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN].contains(&status)
    {
        return Ok(response);
    }
    let described =
        operation["responses"].get(status.as_str()).ok_or(format!("{url} never answers {status}"))?;
    let content = &resolve(described)["content"]["application/json"];
    if content.is_null() {
        return Ok(response);
    }
    let (mut parts, body) = response.into_parts();
    let written: Value = serde_json::from_slice(&to_bytes(body, usize::MAX).await.unwrap()).unwrap();
    declares_all(&content["schema"], &written)?;
    validate(&content["schema"], &written, Fields::Some)?;
    let example = content["examples"].as_object().and_then(|examples| examples.values().next());
    let whole = completed(written, example.map_or(&Value::Null, |example| &resolve(example)["value"]));
    parts.headers.remove("content-length");
    Ok((parts, whole.to_string()).into_response())
}

fn operation(method: &str, path: &str) -> Result<&'static Value, String> {
    let fits = |template: &str| {
        template.split('/').count() == path.split('/').count()
            && template
                .split('/')
                .zip(path.split('/'))
                .all(|(wanted, found)| wanted == found || wanted.starts_with('{'))
    };
    let matching = DESCRIPTION["paths"].as_object().unwrap().iter().filter(|(template, _)| fits(template));
    let most_literal = matching.min_by_key(|(template, _)| template.matches('{').count());
    most_literal
        .and_then(|(_, methods)| methods.get(method.to_lowercase()))
        .ok_or(format!("there is no {method} {path}"))
}

fn resolve(value: &'static Value) -> &'static Value {
    value["$ref"].as_str().map_or(value, |target| DESCRIPTION.pointer(&target[1..]).unwrap())
}

/// The schemas allow fields that they do not declare, so a misspelt or invented field needs this check of its own.
fn declares_all(schema: &'static Value, value: &Value) -> Result<(), String> {
    let schema = resolve(schema);
    if let Some(options) = ["anyOf", "oneOf"].iter().find_map(|kind| schema[kind].as_array()) {
        let fits = options.iter().any(|option| declares_all(option, value).is_ok());
        return fits.then_some(()).ok_or(format!("no variant has all the fields of {value}"));
    }
    match value {
        Value::Array(items) => items.iter().try_for_each(|item| declares_all(&schema["items"], item)),
        Value::Object(fields) => fields.iter().try_for_each(|(name, field)| {
            declares_all(
                schema["properties"].get(name).ok_or(format!("{name} is not declared, in {value}"))?,
                field,
            )
        }),
        _ => Ok(()),
    }
}

fn completed(written: Value, example: &Value) -> Value {
    match (written, example) {
        (Value::Array(items), _) => items.into_iter().map(|item| completed(item, &example[0])).collect(),
        (Value::Object(fields), Value::Object(defaults)) => {
            let own =
                fields.into_iter().map(|(name, field)| (name.clone(), completed(field, &example[name])));
            // The example of a comment is a reply, and a comment that is none lacks this field.
            defaults.clone().into_iter().filter(|(name, _)| name != "in_reply_to_id").chain(own).collect()
        }
        (written, _) => written,
    }
}

/// Whether a value must have every required field.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Fields {
    All,
    Some,
}

fn validate(schema: &'static Value, value: &Value, fields: Fields) -> Result<(), String> {
    type Compiled = (boon::Schemas, boon::SchemaIndex);
    static COMPILED: LazyLock<Mutex<HashMap<String, Compiled>>> = LazyLock::new(Mutex::default);
    let mut compiled = COMPILED.lock().unwrap();
    let (schemas, index) = compiled.entry(format!("{fields:?} {schema}")).or_insert_with(|| {
        let (mut schemas, mut compiler) = (boon::Schemas::new(), boon::Compiler::new());
        compiler.add_resource("urn:schema", as_json_schema(schema, fields)).unwrap();
        let index = compiler.compile("urn:schema", &mut schemas).unwrap();
        (schemas, index)
    });
    schemas.validate(value, *index).map_err(|breach| format!("{breach:#}"))
}

/// Inlines the references, and spells out OpenAPI's `nullable`, which JSON Schema lacks.
fn as_json_schema(value: &'static Value, wanted: Fields) -> Value {
    match resolve(value) {
        Value::Array(items) => items.iter().map(|item| as_json_schema(item, wanted)).collect(),
        schema @ Value::Object(fields) => {
            let kept = fields.iter().filter(|(name, _)| wanted == Fields::All || *name != "required");
            let converted: Value =
                kept.map(|(name, field)| (name.clone(), as_json_schema(field, wanted))).collect();
            if schema["nullable"] == true {
                json!({"anyOf": [converted, {"type": "null"}]})
            } else {
                converted
            }
        }
        other => other.clone(),
    }
}

#[test]
fn an_invented_field_a_wrong_type_and_an_unknown_route_are_breaches() {
    let create = operation("POST", "/repos/acme/app/pulls").unwrap();
    let schema = &create["requestBody"]["content"]["application/json"]["schema"];
    assert_eq!(validate(schema, &json!({"head": "a", "base": "b"}), Fields::All), Ok(()));
    assert!(
        validate(schema, &json!({"head": "a", "base": "b", "draft": "yes"}), Fields::Some)
            .unwrap_err()
            .contains("boolean")
    );
    assert!(declares_all(schema, &json!({"wip": true})).unwrap_err().contains("wip is not declared"));
    assert!(operation("GET", "/repos/acme/app/pulls/1/lines").is_err());
}
