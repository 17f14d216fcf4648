//! Signs Meshline routes, and never two contents for one revision.

use std::path::Path;

use iacp_meshline::json::Object;
use iacp_meshline::{Contents, Context, Draft, Invalid, RelayId, Route, SigningKey, Terms};
use iacp_proto::files::FileError;
use iacp_proto::routes::Routes;
use iacp_proto::{Key, Now};

use crate::Error;
use crate::state_file::StateFile;

/// Signing sets these, and would drop an application's values for them.
const SIGNERS_MEMBERS: [&str; 8] = [
    "$type",
    "account",
    "account_public_key",
    "revision",
    "relay_id",
    "updated_at",
    "expires_at",
    "account_signature",
];

/// What an account wants its next route to say.
pub struct RouteOrder<'a> {
    pub relay_id: RelayId,
    pub lifetime_s: u64,
    /// Without one: above all that are known, and at least the time in Unix milliseconds.
    pub revision: Option<u64>,
    /// The application's own. None may have the name of one of Meshline's.
    pub members: Object<'a>,
}

/// An account's or a relay's key. What it last signed for each account is on disk before the
/// signature is handed out.
pub struct RouteSigner<'a> {
    pub key: &'a SigningKey,
    /// [`Config::state_dir`](crate::Config::state_dir).
    pub state_dir: Option<&'a Path>,
    /// From [`Client::read_routes`](crate::Client::read_routes), or empty.
    pub seen: &'a Routes,
}

impl RouteSigner<'_> {
    /// The account's step.
    pub fn draft(&self, context: &Context, order: RouteOrder<'_>) -> Result<Draft, Error> {
        if let Some(name) = SIGNERS_MEMBERS.into_iter().find(|it| order.members.get(it).is_some()) {
            return Err(Invalid::Member(name, "left out of an application's own members").into());
        }
        let key = context.key_of(&self.key.public().account(context));
        self.recording("account", key, Draft::contents, |highest| {
            let (RouteOrder { relay_id, lifetime_s, revision, members }, now) =
                (order, Now::read());
            let next = highest.map_or(0, |highest| highest.saturating_add(1)).max(now.unix_ms);
            let (revision, updated_at) = (revision.unwrap_or(next), now.unix_ms / 1000);
            let expires_at = updated_at.saturating_add(lifetime_s);
            let terms = Terms { revision, relay_id, updated_at, expires_at };
            Ok(Draft::sign(context, self.key, terms, members)?)
        })
    }

    /// The relay's step.
    pub fn countersign(&self, draft: &Draft) -> Result<Route, Error> {
        let skew_s = iacp_proto::routes::MAX_SKEW.as_secs();
        draft.contents().terms.check_times(Now::read().unix_ms / 1000, skew_s)?;
        self.recording("relay", draft.contents().key(), Route::contents, |_| {
            Ok(draft.countersign(self.key)?)
        })
    }

    /// `sign` gets the highest known revision.
    fn recording<T>(
        &self,
        role: &str,
        account_key: [u8; 32],
        contents_of: fn(&T) -> &Contents,
        sign: impl FnOnce(Option<u64>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mark = |it: &Contents| (it.terms.revision, format!("{:?}", Key::of(it.digest())));
        let file =
            StateFile::new(self.state_dir, &format!("routes/{role}-{:?}", Key(account_key)))?;
        file.update(|text| {
            let mut known =
                Vec::from_iter(self.seen.all().iter().map(|it| mark(it.route().contents())));
            if !text.trim().is_empty() {
                let last = text.trim().split_once(' ');
                let last =
                    last.and_then(|(revision, hash)| Some((revision.parse().ok()?, hash.into())));
                let problem = "expected the last revision signed, and its hash";
                known.push(last.ok_or_else(|| FileError::new(&file.path, problem))?);
            }
            let signed = sign(known.iter().map(|(revision, _)| *revision).max())?;
            let new = mark(contents_of(&signed));
            if let Some(rival) = known.iter().filter(|old| old.0 >= new.0 && **old != new).max() {
                return Err(Error::RevisionTaken(rival.0));
            }
            *text = format!("{} {}\n", new.0, new.1);
            Ok(signed)
        })
    }
}
