//! JSON-RPC 2.0 over HTTP POST.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::error::quotable;
use crate::{Cause, Client, Error, Url};

/// HTTP pairs each answer with its request, so one id serves.
const ID: u64 = 1;

impl Client {
    /// Calls `method` and reads its result as a `T`, which may be a plain [`Value`].
    pub fn call<T: DeserializeOwned>(
        &self,
        url: &Url,
        method: &str,
        params: Value,
    ) -> Result<T, Error> {
        let request = json!({"jsonrpc": "2.0", "id": ID, "method": method, "params": params});
        let body = self.post(url, "application/json", request.to_string().as_bytes())?;
        result(url, &body).map_err(|cause| Error::new(url, cause))
    }
}

fn result<T: DeserializeOwned>(url: &Url, body: &[u8]) -> Result<T, Cause> {
    let malformed = |error: serde_json::Error| Cause::Malformed(quotable(url, &error.to_string()));
    let mut answer: Value = serde_json::from_slice(body).map_err(malformed)?;
    // An error comes before the id, which is null if the server could not read the request.
    if let Some(error) = answer.get("error").filter(|error| !error.is_null()) {
        let message = error["message"].as_str().or(error.as_str());
        return Err(Cause::Rpc {
            code: error["code"].as_i64().unwrap_or_default(),
            message: quotable(url, message.unwrap_or("no message")),
        });
    }
    if answer["jsonrpc"] != "2.0" || answer["id"] != ID {
        return Err(Cause::Malformed("wrong version or id".into()));
    }
    let result = answer.get_mut("result").map(Value::take);
    let result = result.ok_or_else(|| Cause::Malformed("no result".into()))?;
    serde_json::from_value(result).map_err(malformed)
}
