//! Holds responses to the OpenAPI document. It is stricter than the document's readers: a field that
//! is not described there fails, and so does a keyword that is not checked here.

use std::sync::LazyLock;

use serde_json::Value;

static DOCUMENT: LazyLock<Value> = LazyLock::new(|| {
    serde_json::from_str(include_str!("../../../control/api/openapi.json")).unwrap()
});

/// Only the refusals of an unknown path or method have no entry.
#[track_caller]
pub fn assert_described(method: &str, target: &str, status: u16, kind: &str, body: Option<&Value>) {
    let path = target.split('?').next().unwrap();
    let is_its = |template: &str| match template.split_once('{') {
        Some((prefix, _)) => path.starts_with(prefix),
        None => path == template,
    };
    let item = DOCUMENT["paths"].as_object().unwrap().iter().find(|(template, _)| is_its(template));
    let schema = match item.map(|(_, item)| item.get(method.to_lowercase())) {
        Some(Some(operation)) => {
            let response = follow(&operation["responses"][status.to_string()]);
            &response["content"][kind.split(';').next().unwrap()]["schema"]
        }
        unlisted => {
            assert_eq!(status, if unlisted.is_some() { 405 } else { 404 }, "{method} {target}");
            &DOCUMENT["components"]["schemas"]["Error"]
        }
    };
    assert!(schema.is_object(), "{method} {target}: {status} as {kind} is not described: {body:?}");
    if let Some(body) = body
        && let Err(flaw) = check(schema, body)
    {
        panic!("{method} {target} gave {status} with {body}: {flaw}");
    }
}

fn follow(value: &Value) -> &Value {
    value["$ref"].as_str().map_or(value, |target| DOCUMENT.pointer(&target[1..]).expect(target))
}

fn check(schema: &Value, value: &Value) -> Result<(), String> {
    let list = |wanted: &Value| wanted.as_array().cloned().unwrap_or_else(|| vec![wanted.clone()]);
    for (keyword, wanted) in follow(schema).as_object().unwrap() {
        let holds = match keyword.as_str() {
            "description" | "format" => true,
            "type" => list(wanted).contains(&type_of(value).into()),
            "enum" => list(wanted).contains(value),
            "anyOf" => list(wanted).iter().any(|choice| check(choice, value).is_ok()),
            "required" => {
                list(wanted).iter().all(|name| value.get(name.as_str().unwrap()).is_some())
            }
            "pattern" if wanted == "^[0-9a-f]{64}$" => value.as_str().is_some_and(|text| {
                text.len() == 64 && text.bytes().all(|it| b"0123456789abcdef".contains(&it))
            }),
            "items" => {
                value.as_array().into_iter().flatten().try_for_each(|item| check(wanted, item))?;
                true
            }
            "properties" => {
                for (name, field) in value.as_object().into_iter().flatten() {
                    let schema = wanted.get(name).ok_or(format!("{name} is not described"))?;
                    check(schema, field).map_err(|flaw| format!("{name}: {flaw}"))?;
                }
                true
            }
            other => panic!("the keyword {other} is not checked"),
        };
        holds.then_some(()).ok_or_else(|| format!("{value} fails {keyword}: {wanted}"))?;
    }
    Ok(())
}

fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() => "number",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}
