//! Vertex AI's conventions for URLs.
//!
//! Vertex AI is a host and not an API. It serves the APIs of several makers, which it calls
//! publishers, under paths such as
//! `/v1/projects/PROJECT/locations/LOCATION/publishers/MAKER/models/MODEL:METHOD`. It is known by
//! those paths, so it is also known behind a proxy.

use http::Uri;

use super::host::Host;

const PROJECTS: &str = "/projects/";
const LOCATIONS: &str = "/locations/";
const PUBLISHERS: &str = "/publishers/";

/// The version for a base URL that names none.
const DEFAULT_VERSION: &str = "v1";

/// True if `uri` is at Vertex AI, or is in its style.
pub(super) fn is_vertex(uri: &Uri) -> bool {
    Host::of_uri(uri).is_vertex() || project_in(uri.path()).is_some()
}

/// True if `path` names a model that `maker` publishes.
pub(super) fn is_published_by(path: &str, maker: &str) -> bool {
    let after_maker = path.rsplit_once(PUBLISHERS).and_then(|(_, rest)| rest.strip_prefix(maker));
    after_maker.is_some_and(|rest| rest.starts_with("/models/"))
}

/// The project that `path` names. Quotas are a project's.
pub(super) fn project_in(path: &str) -> Option<&str> {
    // Every call's path comes here, and `contains` rules it out far sooner than `split_once`.
    let path = Some(path).filter(|path| path.contains(PROJECTS))?;
    let (project, rest) = path.split_once(PROJECTS)?.1.split_once(LOCATIONS)?;
    (!project.contains('/') && !rest.is_empty()).then_some(project)
}

/// A base URL at Vertex AI, by its host and by its path with no slash at the end.
#[derive(Clone, Copy)]
pub(super) struct Base<'a> {
    pub(super) host: &'a str,
    pub(super) path: &'a str,
}

impl Base<'_> {
    /// The path here of the models that `maker` publishes, for a request that had `old_path`.
    ///
    /// Some SDKs take the project and the location as part of the base, and others add them. A base
    /// that lacks them gets the request's own project, and is of no use if that has none.
    pub(super) fn models_of(self, maker: &str, old_path: &str) -> Option<String> {
        let base = self.path.rsplit_once(PUBLISHERS).map_or(self.path, |(before, _)| before);
        let location = if project_in(base).is_some() {
            base.to_owned()
        } else {
            let version = base.strip_prefix('/').unwrap_or(DEFAULT_VERSION);
            format!("/{version}{PROJECTS}{}{LOCATIONS}{}", project_in(old_path)?, self.location())
        };
        Some(format!("{location}{PUBLISHERS}{maker}/models"))
    }

    /// The location that the host's name gives.
    fn location(&self) -> &str {
        let mut labels = self.host.split('.');
        match (labels.next(), labels.next(), labels.next()) {
            (Some("aiplatform"), Some(continent), Some("rep")) => continent,
            (Some(first), ..) => first.strip_suffix("-aiplatform").unwrap_or("global"),
            (None, ..) => "global",
        }
    }
}
