#include "server.h"

#include <fcntl.h>
#include <spawn.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

namespace shim {

constexpr int64_t kCompile = -1;

Server& Server::get() {
  static Server& server = *new Server;
  return server;
}

Server::Server() {
  int requests[2], replies[2];
  if (pipe2(requests, O_CLOEXEC) != 0 || pipe2(replies, O_CLOEXEC) != 0) {
    throw std::system_error(errno, std::generic_category(), "pipe2");
  }
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, requests[0], STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, replies[1], STDOUT_FILENO);
  const char* argv[] = {SHIM_PYTHON, "-I", SHIM_SERVER, nullptr};
  int error = posix_spawn(nullptr, argv[0], &actions, nullptr, const_cast<char**>(argv), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(requests[0]);
  close(replies[1]);
  if (error != 0) throw std::system_error(error, std::generic_category(), argv[0]);
  requests_ = fdopen(requests[1], "w");
  replies_ = fdopen(replies[0], "r");
}

Program Server::compile(std::string_view stablehlo, std::string_view options) {
  std::lock_guard lock(mutex_);
  write(kCompile);
  write(stablehlo.data(), stablehlo.size());
  write(options.data(), options.size());
  await_status();
  return {read(), read(), read()};
}

std::vector<std::unique_ptr<PJRT_Buffer>> Server::execute(
    const Program& program, PJRT_Device* device, const std::vector<PJRT_Buffer*>& arguments) {
  std::lock_guard lock(mutex_);
  write(program.id);
  write(arguments.size());
  for (PJRT_Buffer* argument : arguments) {
    write(argument->type);
    write(argument->dims.size());
    for (int64_t dim : argument->dims) write(dim);
    write(argument->contents(), argument->bytes);
  }
  await_status();
  std::vector<std::unique_ptr<PJRT_Buffer>> outputs(program.outputs);
  for (auto& output : outputs) {
    auto type = static_cast<PJRT_Buffer_Type>(read());
    std::vector<int64_t> dims(read());
    for (int64_t& dim : dims) dim = read();
    output = std::make_unique<PJRT_Buffer>(device, type, std::move(dims));
    read(output->contents(), read());
  }
  return outputs;
}

// A failure to write shows as the lack of a reply.
void Server::write(int64_t number) { std::fwrite(&number, sizeof number, 1, requests_); }

void Server::write(const void* data, size_t bytes) {
  write(bytes);
  if (bytes > 0) std::fwrite(data, bytes, 1, requests_);
}

int64_t Server::read() {
  int64_t number;
  read(&number, sizeof number);
  return number;
}

void Server::read(void* data, size_t bytes) {
  if (bytes > 0 && std::fread(data, bytes, 1, replies_) != 1) {
    throw std::runtime_error(SHIM_SERVER " has ended");
  }
}

void Server::await_status() {
  std::fflush(requests_);
  std::string error(read(), '\0');
  read(error.data(), error.size());
  if (!error.empty()) throw std::runtime_error(error);
}

}  // namespace shim
