//! What only the whole proxy shows about origins: its log, its memory and loads that read other keys.
