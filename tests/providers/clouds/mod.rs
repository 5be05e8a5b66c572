//! Bedrock, Vertex AI and Cohere.

mod samples;

mod answers;
mod errors;
mod recorded;
mod routes;
mod signatures;
