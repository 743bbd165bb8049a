//! Lists everything in a build that a program can depend on, one item on each line.

use std::collections::BTreeSet;
use std::fs::{read_dir, read_to_string};
use std::path::Path;
use std::process::Command;

use regex::Regex;
use serde_json::Value;

use crate::web::text;

/// Lists each function that a service's role may call, with its arguments and its result.
pub const EXPOSED_FUNCTIONS: &str = r#"
    SELECT line FROM pg_proc p, aclexplode(proacl),
      format('%s %s returns %s', grantee::regrole, p.oid::regprocedure, pg_get_function_result(p.oid)) line
    WHERE pronamespace = 'public'::regnamespace AND grantee <> proowner ORDER BY line COLLATE "C""#;

/// Lists each column of a table or a view that the server may read or write.
const GRANTED_COLUMNS: &str = "
    SELECT format('%s %s.%s %s', privilege, relname, attname, atttypid::regtype)
    FROM pg_class c JOIN pg_attribute ON attrelid = c.oid, unnest('{SELECT, INSERT, UPDATE}'::text[]) privilege
    WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'v') AND attnum > 0 AND NOT attisdropped
      AND has_column_privilege('hangar_app', c.oid, attnum, privilege)";

/// One build of Hangar.
pub struct Build<'a> {
    /// The root of its source code.
    pub tree: &'a Path,
    /// The folder with its four programs.
    pub programs: &'a Path,
    /// What its server answers at `/api/openapi.json`.
    pub openapi: Value,
}

/// `query` runs SQL on a database with the build's schema, and returns a line for each row.
pub async fn of(build: &Build<'_>, query: impl AsyncFn(&str) -> String) -> BTreeSet<String> {
    let functions = query(EXPOSED_FUNCTIONS).await.lines().map(Into::into).collect();
    let columns = query(GRANTED_COLUMNS).await.lines().map(Into::into).collect();
    let flags = ["companion", "gateway", "operator", "server"]
        .map(|name| flags(&build.programs.join(format!("hangar-{name}")), name, &[]));
    let values: Value =
        read_to_string(build.tree.join("charts/hangar/values.schema.json")).unwrap().parse().unwrap();
    let parts = [
        ("api", api(&build.openapi)),
        ("chart", fields("values", &values, &values)),
        ("column", columns),
        ("flag", flags.concat()),
        ("function", functions),
        ("resource", resources(build.tree)),
        ("route", server_routes(build.tree)),
        ("route", routes_in_source(&build.tree.join("gateway/src"))),
        ("route", routes_in_source(&build.tree.join("libs/service/src"))),
    ];
    let mut lines = BTreeSet::new();
    for (kind, items) in parts {
        assert!(!items.is_empty(), "no {kind} was found");
        lines.extend(items.iter().map(|item| format!("{kind} {item}")));
    }
    lines
}

/// The fields of a JSON schema and the values of its enums. References are resolved against `document`.
fn fields(path: &str, schema: &Value, document: &Value) -> Vec<String> {
    if let Some(reference) = schema["$ref"].as_str() {
        return fields(path, document.pointer(reference.trim_start_matches('#')).unwrap(), document);
    }
    let mut found: Vec<_> = elements(&schema["enum"]).map(|value| format!("{path} = {value}")).collect();
    for (name, property) in entries(&schema["properties"]) {
        found.push(format!("{path}.{name}"));
        found.extend(fields(&format!("{path}.{name}"), property, document));
    }
    for (keyword, suffix) in [("items", "[]"), ("additionalProperties", ".*")] {
        if schema[keyword].is_object() {
            found.extend(fields(&format!("{path}{suffix}"), &schema[keyword], document));
        }
    }
    for part in ["allOf", "anyOf", "oneOf"].into_iter().flat_map(|keyword| elements(&schema[keyword])) {
        found.extend(fields(path, part, document));
    }
    found
}

fn elements(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

/// Each operation's query parameters, and the fields of its request and its successful responses.
fn api(openapi: &Value) -> Vec<String> {
    let mut found = Vec::new();
    for (path, operations) in entries(&openapi["paths"]) {
        for (method, operation) in entries(operations) {
            let route = format!("{} {}", method.to_uppercase(), without_parameter_names(path));
            let query = elements(&operation["parameters"]).filter(|parameter| parameter["in"] == "query");
            found.extend(query.map(|parameter| format!("{route} ?{}", text(&parameter["name"]))));
            let successes = entries(&operation["responses"]).filter(|(status, _)| status.starts_with('2'));
            let responses = successes.map(|(status, response)| (status.as_str(), response));
            for (name, body) in responses.chain([("request", &operation["requestBody"])]) {
                let schema = &body["content"]["application/json"]["schema"];
                found.extend(fields(&format!("{route} {name}"), schema, openapi));
            }
        }
    }
    found
}

fn without_parameter_names(route: &str) -> String {
    Regex::new(r"\{[^}]*\}").unwrap().replace_all(route, "{}").into_owned()
}

/// Another test makes sure that the authorization grid lists exactly the routes that the server has.
fn server_routes(tree: &Path) -> Vec<String> {
    let grid = read_to_string(tree.join("tests/tests/services/grid.txt")).unwrap();
    let method_and_path = |row: &str| row.split_whitespace().take(2).collect::<Vec<_>>().join(" ");
    grid.lines().skip(1).map(|row| without_parameter_names(&method_and_path(row))).collect()
}

/// An axum router cannot list its routes, so this finds the calls that add them.
fn routes_in_source(path: &Path) -> Vec<String> {
    if path.is_dir() {
        return read_dir(path).unwrap().flat_map(|entry| routes_in_source(&entry.unwrap().path())).collect();
    }
    if path.extension().is_none_or(|extension| extension != "rs") {
        return Vec::new();
    }
    let (source, call) = (read_to_string(path).unwrap(), Regex::new(r#"\.route\(\s*"([^"]+)""#).unwrap());
    call.captures_iter(&source).map(|found| without_parameter_names(&found[1])).collect()
}

fn resources(tree: &Path) -> Vec<String> {
    let mut found = Vec::new();
    for file in read_dir(tree.join("charts/hangar/files/crds")).unwrap() {
        let definition: Value =
            serde_saphyr::from_str(&read_to_string(file.unwrap().path()).unwrap()).unwrap();
        let spec = &definition["spec"];
        for version in elements(&spec["versions"]).filter(|version| version["served"] == true) {
            let name = format!("{} {}", text(&version["name"]), text(&spec["names"]["kind"]));
            found.extend(fields(&name, &version["schema"]["openAPIV3Schema"], &definition));
        }
    }
    found
}

/// The flags and environment variables in a program's help, and in the help of its subcommands.
fn flags(program: &Path, name: &str, subcommand: &[&str]) -> Vec<String> {
    let output = Command::new(program).env_clear().args(subcommand).arg("--help").output().unwrap();
    assert!(output.status.success(), "{name} {subcommand:?} has no help");
    let help = String::from_utf8(output.stdout).unwrap();
    let command = [&[name], subcommand].concat().join(" ");
    let flag_or_variable = Regex::new(r"(?m)^ +(?:-\w, )?(--[\w-]+)|\[env: (\w+)").unwrap();
    let mut found: Vec<_> = flag_or_variable
        .captures_iter(&help)
        .map(|found| format!("{command} {}", found.extract::<1>().1[0]))
        .collect();
    let listed =
        help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    for next in listed.filter_map(|line| line.split_whitespace().next()).filter(|next| *next != "help") {
        found.extend(flags(program, name, &[subcommand, &[next]].concat()));
    }
    found
}
