// Client::create, and the drafts that it returns.

#include <algorithm>

#include "client/gate.hpp"
#include "client/layout.hpp"
#include "client/source.hpp"
#include "client/tensor_choice.hpp"
#include "protocol/key.hpp"

namespace tstore {

using protocol::fail;
using protocol::quote;

// Gives its extent back when it ends, unless that was sealed.
struct detail::DraftState {
  DraftState(Pass entry, std::string_view key, Layout tensors, const PutOptions& options)
      : pass(std::move(entry)),
        connection(pass.connection()),
        generation(connection.generation()),
        key(key),
        layout(std::move(tensors)),
        metadata(options.metadata),
        request{.key = this->key, .bytes = layout.payload_bytes(), .evictable = options.evictable},
        extent(connection.allocate({&request, 1}, options.timeout)) {}
  DraftState(const DraftState&) = delete;
  DraftState& operator=(const DraftState&) = delete;

  ~DraftState() {
    if (is_inherited()) return;
    if (!sealed) connection.abandon(extent);
    if (device_writes) connection.end_device_write();
  }

  bool is_inherited() const { return generation != connection.generation(); }
  std::uint64_t offset() const { return protocol::payload_offset(request.begin, request.bytes); }
  TensorChoice<MutableTensor, std::byte> choice() const {
    return {layout.table(), connection.writable(offset()), key};
  }

  Pass pass;
  Connection& connection;
  std::uint32_t generation;
  std::string key;
  Layout layout;
  Metadata metadata;
  protocol::SealRequest request;
  protocol::Extent extent;
  bool sealed = false;
  bool device_writes = false;
};

namespace {

detail::DraftState& checked(const std::unique_ptr<detail::DraftState>& state) {
  if (!state) fail(Errc::invalid, "this draft was already sealed, aborted or moved from");
  if (state->is_inherited()) {
    fail(Errc::invalid, "the draft of {} belongs to the parent of this process", quote(state->key));
  }
  return *state;
}

}  // namespace

Draft Client::create(std::string_view key, DType dtype, const Shape& shape,
                     const PutOptions& options) const {
  return create(key, {TensorSpec{{}, dtype, shape}}, options);
}

Draft Client::create(std::string_view key, std::span<const TensorSpec> bundle,
                     const PutOptions& options) const {
  detail::Pass pass(gate_.get());
  protocol::check_key(key);
  detail::check_metadata(options.metadata);
  detail::Layout layout(bundle.size());
  for (const TensorSpec& spec : bundle) {
    if (spec.dtype == DType::string) {
      fail(Errc::invalid, "tensor {} holds strings, whose size a shape does not give; use put()",
           quote(spec.name));
    }
    layout.add(spec.name, spec.dtype, spec.shape, byte_size(spec.dtype, spec.shape), spec.tied_to);
  }
  layout.finish();
  if (pass.connection().contains(key)) protocol::fail_exists(key);
  return detail::Access::make_draft(
      std::make_unique<detail::DraftState>(std::move(pass), key, std::move(layout), options));
}

Draft::Draft() noexcept = default;
Draft::Draft(Draft&& other) noexcept = default;
Draft& Draft::operator=(Draft&& other) noexcept = default;
Draft::~Draft() = default;

std::string_view Draft::key() const { return checked(state_).key; }

std::span<std::byte> Draft::payload() const {
  const detail::DraftState& state = checked(state_);
  return {state.connection.writable(state.offset()), state.layout.payload_bytes()};
}

std::size_t Draft::tensor_count() const { return checked(state_).layout.table().size(); }
MutableTensor Draft::tensor() const { return checked(state_).choice().only(); }
MutableTensor Draft::tensor(std::string_view name) const {
  return checked(state_).choice().named(name);
}
MutableTensor Draft::tensor_at(std::size_t index) const {
  return checked(state_).choice().at(index);
}
std::vector<MutableTensor> Draft::tensors() const { return checked(state_).choice().all(); }

void Draft::set_metadata(Metadata metadata) {
  detail::check_metadata(metadata);
  checked(state_).metadata = std::move(metadata);
}

Version Draft::seal() && {
  const std::unique_ptr<detail::DraftState> owner = std::move(state_);
  detail::DraftState& state = checked(owner);
  state.layout.describe(state.request, state.metadata);
  const Version version = state.connection.requests().call(state.request);
  state.sealed = true;
  return version;
}

void Draft::abort() noexcept { state_.reset(); }

void MutableTensor::copy_from(const TensorView& source) const {
  if (source.dtype != dtype() || !std::ranges::equal(source.shape, shape())) {
    fail(Errc::invalid, "tensor {} is {} {}, and its source is {} {}", quote(name()),
         to_string(dtype()), protocol::format_shape(shape()), to_string(source.dtype),
         protocol::format_shape(source.shape));
  }
  detail::write_tensor(bytes().data(), source, detail::stored_bytes(source));
}

Draft detail::Access::make_draft(std::unique_ptr<DraftState> state) noexcept {
  Draft draft;
  draft.state_ = std::move(state);
  return draft;
}

detail::ArenaPlace detail::Access::place(const Draft& draft) {
  const DraftState& state = checked(draft.state_);
  return {state.connection, state.offset()};
}

void detail::Access::expect_device_write(Draft& draft) {
  DraftState& state = checked(draft.state_);
  if (state.device_writes) return;
  state.connection.begin_device_write();
  state.device_writes = true;
}

}  // namespace tstore
